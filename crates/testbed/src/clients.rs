//! Each system's own client programs, pointed at a server.

use std::process::Command;

use anyhow::{Result, bail};

use crate::{PASSWORD, Service, System, USER, kafka, output, program, python};

const GROUPS_TOOL: &str = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand";

impl Service {
    /// A client that is logged in, and prints bare rows with tabs between their cells.
    ///
    /// | System | Program | Add |
    /// |---|---|---|
    /// | MySQL | `mysql` | `-e SQL` |
    /// | PostgreSQL | `psql` | `-c SQL` |
    /// | Valkey | `valkey-cli` | a command's words |
    /// | MinIO, Kinesis | `python`, with boto3 and [`aws_env`](Self::aws_env) | `-c SCRIPT` |
    pub fn client(&self) -> Result<Command> {
        let mut client = Command::new(match self.system {
            System::Mysql => program(self.system, "mysql")?,
            System::Postgres => program(self.system, "psql")?,
            System::Valkey => program(self.system, "valkey-cli")?,
            System::Minio | System::Kinesis => python()?,
            System::Kafka | System::Aerospike => bail!("{} has no client", self.system.name()),
        });
        let (port, user, password) = (self.port().to_string(), self.user(), self.password());
        match self.system {
            System::Mysql => {
                client.args(["--no-defaults", "--batch", "--raw", "--skip-column-names"]);
                client.args(["--default-character-set=utf8mb4", "--protocol=tcp"]);
                client.args(["-h", self.host(), "-P", &port, "-u", &user, "-D", self.database()]);
                client.env("MYSQL_PWD", password);
            }
            System::Postgres => {
                client.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
                client.args(["-F", "\t", "-v", "ON_ERROR_STOP=1", "-d", self.url()]);
                client.env("PGTZ", "UTC").env("PGCLIENTENCODING", "UTF8");
            }
            System::Valkey => {
                client.args(["-e", "--raw", "-h", self.host(), "-p", &port]);
                client.args((!user.is_empty()).then_some(["--user", &user]).iter().flatten());
                client.envs((!password.is_empty()).then_some(("REDISCLI_AUTH", password)));
            }
            _ => _ = client.envs(self.aws_env()),
        }
        Ok(client)
    }

    /// What points an AWS client at MinIO or moto, and keeps it from looking anywhere else.
    pub fn aws_env(&self) -> Vec<(String, String)> {
        let or = |text: String, dummy: &str| if text.is_empty() { dummy.into() } else { text };
        let variables = [
            ("AWS_ACCESS_KEY_ID", or(self.user(), USER)),
            ("AWS_SECRET_ACCESS_KEY", or(self.password(), PASSWORD)),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_DEFAULT_REGION", "us-east-1".into()),
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            ("AWS_CONFIG_FILE", "/dev/null".into()),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null".into()),
        ];
        variables.map(|(name, value)| (name.to_owned(), value)).into()
    }

    /// Makes a bucket in MinIO.
    pub fn create_bucket(&self, name: &str) -> Result<()> {
        let script = "import boto3, sys; boto3.client('s3').create_bucket(Bucket=sys.argv[1])";
        output(self.client()?.args(["-c", script, name])).map(drop)
    }

    /// Makes a bucket in MinIO that anyone on loopback may list and read with plain HTTP.
    pub fn create_readable_bucket(&self, name: &str) -> Result<()> {
        let script = "import boto3, sys; s3 = boto3.client('s3'); \
            s3.create_bucket(Bucket=sys.argv[1]); \
            s3.put_bucket_policy(Bucket=sys.argv[1], Policy=sys.argv[2])";
        let policy = format!(
            r#"{{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow", "Principal": "*",
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": ["arn:aws:s3:::{name}", "arn:aws:s3:::{name}/*"]}}]}}"#
        );
        output(self.client()?.args(["-c", script, name, &policy])).map(drop)
    }

    /// One of Kafka's own tools, such as `org.apache.kafka.tools.TopicCommand`, with its
    /// `--bootstrap-server`. Each run starts a JVM, which takes seconds.
    pub fn kafka_tool(&self, class: &str) -> Result<Command> {
        let mut tool = kafka::java(&System::Kafka.install()?, "error", class);
        tool.args(["--bootstrap-server", &self.address()]);
        Ok(tool)
    }

    /// What `kafka-consumer-groups.sh` runs.
    pub fn kafka_consumer_groups(&self) -> Result<Command> {
        self.kafka_tool(GROUPS_TOOL)
    }
}
