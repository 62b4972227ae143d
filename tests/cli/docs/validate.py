"""Reads a schema and configs as JSON, and prints each config's fault, or null if it has none."""

import json
import sys

from jsonschema import Draft4Validator, exceptions, validators

schema, configs = json.load(sys.stdin)
assert validators.validator_for(schema, default=None) is Draft4Validator
Draft4Validator.check_schema(schema)
validator = Draft4Validator(schema)
faults = [exceptions.best_match(validator.iter_errors(config)) for config in configs]
texts = [f"{fault.json_path}: {fault.message}" if fault else None for fault in faults]
json.dump(texts, sys.stdout)
