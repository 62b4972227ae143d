"""Runs Flink SQL on one slot, after jobs that warm the JVM up. It is in batch mode unless told.

Arguments: the records' file, the tables' definitions, and the statement set.
"""

import itertools
import os
import re
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

from py4j.protocol import Py4JError
from pyflink.common import Configuration
from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableEnvironment
from pyflink.util.exceptions import JavaException

# The compiler is still busy during the second job.
WARM_UP_JOBS = 2
WARM_UP_RECORDS = 100_000
PARTS = Path("parts")
SET = re.compile(r"^SET '(.+)' = '(.+)';", re.MULTILINE)
HEADERS = {
    "impressions": b"ImpField1,ImpField2,ImpField3,count\n",
    "bids": b"ImpField1,ImpField2,ImpField3,BidField1,BidField2,count\n",
    "won": b"publisher,country,wins,paid\n",
}
SETTINGS = {
    "execution.runtime-mode": "batch",
    "parallelism.default": "1",
    "table.exec.resource.default-parallelism": "1",
    "taskmanager.numberOfTaskSlots": "1",
    # An embedded cluster has only 128 MB unless told, and would spill its hash tables.
    "taskmanager.memory.managed.size": "1g",
    "pipeline.object-reuse": "true",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    # The REST listener would otherwise take every address.
    "rest.bind-address": "127.0.0.1",
    "rest.address": "127.0.0.1",
    "rest.bind-port": "0",
    "jobmanager.bind-host": "127.0.0.1",
    "jobmanager.rpc.address": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
}


def quote(path: Path) -> str:
    return str(path.absolute()).replace("'", "''")


def gather_parts() -> None:
    """Flink writes files with no header. The tally reads one with a header for each rollup."""
    for rollup in PARTS.iterdir():
        parts = b"".join(part.read_bytes() for part in rollup.iterdir())
        Path("out", rollup.name, "all.csv").write_bytes(HEADERS[rollup.name] + parts)


def count(records: Path, setup: str, query: str) -> None:
    configuration = Configuration()
    for key, value in (SETTINGS | dict(SET.findall(setup))).items():
        configuration.set_string(key, value)
    settings = EnvironmentSettings.new_instance().with_configuration(configuration).build()
    tables = TableEnvironment.create(settings)
    for statement in SET.sub("", setup).split(";")[:-1]:
        tables.execute_sql(statement.format(records=quote(records), parts=quote(PARTS)))
    tables.execute_sql(query).wait()


def main(records: str, setup: str, query: str) -> None:
    # By default PyFlink opens a port on every address for Python functions. This job has none.
    os.environ["_python_worker_execution_mode"] = "process"
    os.environ["FLINK_LOG_DIR"] = os.getcwd()
    os.environ["JVM_ARGS"] = "-Xmx6g -XX:+UseSerialGC -XX:-UsePerfData -Djava.io.tmpdir=."
    jvm = get_gateway().jvm.java.lang.ProcessHandle.current()
    jvm_id, status = jvm.pid(), 0
    try:
        sample = Path.cwd() / "warm-up.ndjson"
        for suffix in ["", ".wins"]:
            if Path(records + suffix).exists():
                with open(records + suffix, "rb") as lines:
                    first = b"".join(itertools.islice(lines, WARM_UP_RECORDS))
                Path(f"{sample}{suffix}").write_bytes(first)
        for _ in range(WARM_UP_JOBS):
            count(sample, setup, query)
            shutil.rmtree(PARTS)
        jvm_seconds = jvm.info().totalCpuDuration().get().toMillis() / 1000
        print("start-up:", time.process_time() + jvm_seconds, flush=True)
        count(Path(records), setup, query)
        gather_parts()
    except (JavaException, Py4JError):
        # Java's errors can be read only while the JVM lives.
        traceback.print_exc()
        status = 1
    finally:
        # The JVM is this process's child. Only once it is waited for does its usage count as ours.
        os.kill(jvm_id, signal.SIGKILL)
        os.waitpid(jvm_id, 0)
    os._exit(status)


main(*sys.argv[1:])
