//! The keys for Kafka, Kinesis and ZeroMQ.

use bidtally_plan::Takes::{Bool, Choice, Duration, Integer, List, Named, Property, Text};
use bidtally_plan::{Setting, settings};

use super::{BATCH_ROWS, BATCH_WAIT, Groups};

pub const KAFKA_SINK: Groups = &[TOPIC, KAFKA_CLIENT, KAFKA_EVENTS, BATCH_ROWS, BATCH_WAIT];
pub const KAFKA_SOURCE: Groups = &[TOPIC, KAFKA_CLIENT, KAFKA_READING, POSITIONS];
pub const KINESIS_SINK: Groups = &[KINESIS_CLIENT];
pub const KINESIS_SOURCE: Groups = &[KINESIS_CLIENT, KINESIS_READING, POSITIONS];
pub const ZMQ_SOURCE: Groups = &[ZMQ];

const TOPIC: &[Setting] = settings! {
    /// `kafka://HOST:PORT/TOPIC`, with commas between more brokers.
    url: Text, required;
};

/// What every table that leads to Kafka has.
pub const KAFKA_CLIENT: &[Setting] = settings! {
    /// A PEM file of the authorities to trust. By default, the system's.
    tls_ca: Text;
    /// A PEM file of the client's certificate.
    tls_cert: Text;
    /// A PEM file of the client's key.
    tls_key: Text;
    /// The password of `tls_key`.
    tls_key_password: Text;
    /// Whether TLS is on. By default, it is if any `tls_` key is set, and for `aws-msk-iam`.
    tls: Bool;
    /// The SASL mechanism. The first three take `username` and `password`.
    sasl: Choice(&["plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "aws-msk-iam"]);
    /// The user for `sasl`.
    username: Text;
    /// The password for `sasl`.
    password: Text;
    /// For `oauthbearer`: the endpoint that grants tokens for client credentials.
    oauth_token_url: Text;
    /// The client's id at `oauth_token_url`.
    oauth_client_id: Text;
    /// The client's secret at `oauth_token_url`.
    oauth_client_secret: Text;
    /// The scope to ask `oauth_token_url` for.
    oauth_scope: Text;
    /// For `oauthbearer`, in place of an endpoint: a file that another program keeps a token in.
    oauth_token_file: Text;
    /// For `oauthbearer`: SASL extensions, which are sent with each token.
    oauth_extensions: Named(&Text);
    /// For `aws-msk-iam`. By default the one in the brokers' names, or else `AWS_REGION`.
    region: Text;
    /// For `aws-msk-iam`. By default, credentials come from the environment or the machine's role.
    access_key_id: Text;
    /// The secret of `access_key_id`.
    secret_access_key: Text;
    /// The token of temporary credentials.
    session_token: Text;
    /// Further librdkafka properties.
    properties: Named(&Property);
    /// For one call, or the delivery of one message. From 1s to 5m.
    timeout: Duration, or "15s";
};

const KAFKA_EVENTS: &[Setting] = settings! {
    /// With `events`: their topic. By default, the one in `url`.
    events_topic: Text;
    /// With `events`: starts the transactional id and its group.
    transaction_prefix: Text, or "bidtally";
};

const KAFKA_READING: &[Setting] = settings! {
    /// The consumer group that shows its lag. By default, `bidtally-` and the source's name.
    group: Text;
    /// The partitions to read. By default all, including those added later.
    partitions: List(&Integer(0, i32::MAX as u64));
    /// Where to begin a partition that has no stored offset.
    start: Choice(&["earliest", "latest", "group"]), or "earliest";
};

const POSITIONS: &[Setting] = settings! {
    /// What it does when records were dropped before it read them.
    on_loss: Choice(&["stop", "skip"]), or "stop";
    /// Any text, to tell apart topics or streams of one name that feed one stream.
    origin: Text;
};

const KINESIS_CLIENT: &[Setting] = settings! {
    /// `kinesis://STREAM`. The stream must exist.
    url: Text, required;
    /// By default `AWS_REGION`, the profile's or the instance's.
    region: Text;
    /// A server in place of AWS's, as `https://HOST:PORT`.
    endpoint: Text;
    /// For one call, from 1s to 5m.
    timeout: Duration, or "15s";
    /// The AWS profile, in place of any keys in the environment. By default, `AWS_PROFILE`.
    profile: Text;
    /// With `secret_access_key`, takes the place of AWS's usual chain of credentials.
    access_key_id: Text;
    /// The secret of `access_key_id`.
    secret_access_key: Text;
    /// The token of temporary credentials.
    session_token: Text;
};

const KINESIS_READING: &[Setting] = settings! {
    /// Where to begin at the first start.
    start: Choice(&["earliest", "latest"]), or "earliest";
    /// Whether it leaves out an aggregate's members that belong in another shard. Only the KPL
    /// sends them again.
    skip_misrouted: Bool, or "false";
};

const ZMQ: &[Setting] = settings! {
    /// `tcp://HOST:PORT`. To bind, `HOST` is an IP address, `localhost` or `*`.
    url: Text, required;
    /// `ship` takes `bidtally ship`. The others take plain ZeroMQ messages.
    socket: Choice(&["ship", "pull", "sub"]), or "ship";
    /// For `pull` and `sub`: whether it connects to `url` instead of binding it.
    connect: Bool, or "false";
    /// For `sub`: the prefixes to take. By default, all.
    topics: List(&Text);
};
