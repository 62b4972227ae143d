//! Each server starts, keeps its data through a crash and a clean stop, and leaves nothing behind.

use std::net::TcpStream;

use anyhow::Result;
use bidtally_testbed::{Service, System, output};

/// `write` and `read` are arguments for the client.
fn keeps_data(system: System, write: &[&str], read: &[&str]) -> Result<()> {
    let mut service = Service::start_own(system)?;
    let (address, ca) = (service.address(), service.ca_file());
    output(service.client()?.args(write))?;
    for end in [Service::kill, Service::stop] {
        end(&mut service)?;
        assert!(TcpStream::connect(&address).is_err());
        service.resume()?;
        assert_eq!(output(service.client()?.args(read))?, "kept\n");
    }
    drop(service);
    assert!(TcpStream::connect(&address).is_err());
    assert!(ca.is_some_and(|ca| !ca.exists()));
    Ok(())
}

#[test]
fn mysql() -> Result<()> {
    let read = ["--ssl-mode=REQUIRED", "-e", "TABLE t"];
    keeps_data(System::Mysql, &["-e", "CREATE TABLE t AS SELECT 'kept'"], &read)
}

#[test]
fn postgres() -> Result<()> {
    keeps_data(System::Postgres, &["-c", "CREATE TABLE t AS SELECT 'kept'"], &["-c", "TABLE t"])
}

#[test]
fn valkey() -> Result<()> {
    keeps_data(System::Valkey, &["SET", "a", "kept"], &["GET", "a"])
}

#[test]
fn minio() -> Result<()> {
    let write = "import boto3; boto3.client('s3').create_bucket(Bucket='kept')";
    let read = "import boto3; print(boto3.client('s3').list_buckets()['Buckets'][0]['Name'])";
    keeps_data(System::Minio, &["-c", write], &["-c", read])
}

#[test]
fn kinesis() -> Result<()> {
    let write =
        "import boto3; boto3.client('kinesis').create_stream(StreamName='kept', ShardCount=1)";
    let read = "import boto3; print(*boto3.client('kinesis').list_streams()['StreamNames'])";
    keeps_data(System::Kinesis, &["-c", write], &["-c", read])
}

#[test]
fn kafka() -> Result<()> {
    const TOPICS: &str = "org.apache.kafka.tools.TopicCommand";
    let mut kafka = Service::start_own(System::Kafka)?;
    output(kafka.kafka_tool(TOPICS)?.args(["--create", "--topic", "kept"]))?;
    kafka.restart()?;
    assert_eq!(output(kafka.kafka_tool(TOPICS)?.arg("--list"))?, "kept\n");
    assert_eq!(output(kafka.kafka_consumer_groups()?.arg("--list"))?, "");
    Ok(())
}
