//! JSON Schemas of the values that are read and written by hand.

use schemars::schema::Schema;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Moment, Money, Period, Quantity, Reason, Share, Status, When};

/// Gives a type a schema, which is spelled out wherever the type is used.
macro_rules! described {
    ($type:ident, $schema:expr) => {
        impl JsonSchema for $type {
            fn is_referenceable() -> bool {
                false
            }

            fn schema_name() -> String {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Value = $schema;
                serde_json::from_value(schema(generator)).expect("it is a schema")
            }
        }
    };
}

const DECIMAL: &str = r"^-?[0-9]+(\.[0-9]+)?$";

described!(Money, |_| json!({ "type": "string", "pattern": DECIMAL, "examples": ["12.5"] }));
described!(Share, |_| json!({ "type": "number", "minimum": 0, "maximum": 1 }));
described!(Moment, |_| json!({ "type": "string", "format": "date-time" }));
described!(Quantity, |_| json!({ "type": "number", "minimum": 0, "maximum": 1_000_000 }));
described!(
    When,
    |_| json!({ "type": "string", "examples": ["2026-01-05", "2026-01-05T12:00:00Z"] })
);
described!(Period, |_| json!({ "type": "string", "examples": ["24h"] }));
described!(Status, |generator| {
    let active = json!({ "type": "string", "enum": [Status::Active] });
    json!({ "anyOf": [active, generator.subschema_for::<Reason>()] })
});

/// Stands for a calendar day in a schema.
pub struct DateSchema;

described!(DateSchema, |_| json!({ "type": "string", "format": "date" }));
