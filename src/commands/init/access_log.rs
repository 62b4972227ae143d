//! Recognises the access logs of common servers and load balancers, by reading the sample as each.

use bidtally_decode::{Decoder, Head, Origin};
use bidtally_expr::{TimeFormat, Value, parse_uint};
use bidtally_plan::{Format, Plan, Step};
use jiff::tz::TimeZone;

use super::draft::quoted;
use super::sample::{Column, Sample};

/// A layout is tried on the whole sample only if it fits one of this many first lines.
const FIRST_LINES: usize = 50;

/// The variables that are worth a field. The others only hold their places in the layout.
const READ: &str = "host remote_addr time_local time_iso8601 accept_date request status \
    body_bytes_sent http_referer http_user_agent received_bytes sent_bytes bucket operation \
    backend bytes_read";

const COMMON: &str = r#"[$time_local] "$request" $status $body_bytes_sent"#;
/// What may follow the common format. `$rest` takes whatever else a server was told to log.
const ENDS: [&str; 4] = [
    r#" "$http_referer" "$http_user_agent""#,
    r#" "$http_referer" "$http_user_agent" $rest"#,
    " $rest",
    "",
];
const CLIENTS: [&str; 3] = [
    "$host $remote_addr - $remote_user",
    "$remote_addr - $remote_user",
    "$remote_addr $remote_ident $remote_user",
];
const ELB: &str = "$time_iso8601 $elb $remote_addr $target $request_processing_time \
    $target_processing_time $response_processing_time $status $target_status $received_bytes \
    $sent_bytes \"$request\"$rest";
const S3: &str = "$bucket_owner $bucket [$time_local] $remote_addr $requester $request_id \
    $operation $key \"$request\" $status $error_code $sent_bytes $rest";
const HAPROXY: &str = "$remote_addr [$accept_date] $frontend $backend/$server $timers $status \
    $bytes_read $details \"$request\"$rest";

/// Each known `log_format`, with what writes it. Of those that fit equally well the first is taken.
fn layouts() -> Vec<(&'static str, String)> {
    let mut layouts = vec![
        ("an AWS Application Load Balancer's log", format!("$type {ELB}")),
        ("an AWS Classic Load Balancer's log", ELB.into()),
        ("an S3 access log", S3.into()),
        ("an HAProxy log", format!("$syslog_header]: {HAPROXY}")),
        ("an HAProxy log", HAPROXY.into()),
    ];
    for end in ENDS {
        for middle in [COMMON.into(), COMMON.replace("time_local", "time_iso8601")] {
            let layout = |client| ("an Apache or nginx log", format!("{client} {middle}{end}"));
            layouts.extend(CLIENTS.map(layout));
        }
    }
    layouts
}

/// `None` unless a known layout fits at least half of the lines.
pub fn sample(head: &Head) -> Option<Sample> {
    let body = head.body();
    let lines = || body.split_inclusive(|byte| *byte == b'\n');
    let first_lines = &body[..lines().take(FIRST_LINES).map(<[u8]>::len).sum()];
    let line_count = lines().filter(|line| !line.trim_ascii().is_empty()).count();
    let mut best: Option<Sample> = None;
    for (kind, layout) in layouts() {
        let most = best.as_ref().map_or(0, |best| best.records);
        if most < line_count && read(kind, &layout, first_lines).records > 0 {
            best = Some(read(kind, &layout, &body)).filter(|next| next.records > most).or(best);
        }
    }
    best.filter(|best| 2 * best.records >= line_count)
}

/// The lines that match the layout and whose values are what their variables' names say.
fn read(kind: &'static str, layout: &str, body: &[u8]) -> Sample {
    let variables = layout.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let variables: Vec<_> =
        variables.filter(|name| READ.split(' ').any(|read| read == *name)).collect();
    let settings =
        vec!["format = \"access_log\"".into(), format!("log_format = {}", quoted(layout))];
    let mut config = format!("[streams.log]\n{}\n[streams.log.fields]\n", settings.join("\n"));
    for variable in &variables {
        config += &format!("{variable} = {{ type = \"string\", on_error = \"null\" }}\n");
    }
    let plan = Plan::from_stored(&config).expect("the layouts of this file are valid");
    let column = |name: &&str| Column::at(vec![Step::Member((*name).into())]);
    let columns = variables.iter().map(column).collect();
    let mut sample = Sample { settings, columns, ..Sample::new(Format::AccessLog, kind) };
    let checks: Vec<_> = variables.iter().map(|variable| check_for(variable)).collect();
    let fields = plan.streams[0].declared_fields();
    // Text that cannot be read at all leaves the sample with no record.
    let _ = Decoder::new(&plan, 0).body(body, Origin::default(), &mut |batch| {
        for row in 0..batch.rows(0).len() {
            let values = fields.iter().map(|field| match batch.get(&field.column, row) {
                Value::String(text) => Some(text.as_bytes()),
                _ => None,
            });
            if values.clone().zip(&checks).all(|(value, fits)| fits(value)) {
                sample.records += 1;
                for (column, value) in sample.columns.iter_mut().zip(values) {
                    column.values.extend(value.map(Box::from));
                }
            }
        }
    });
    sample
}

type Check = Box<dyn Fn(Option<&[u8]>) -> bool>;

/// Layouts are mostly spaces, so one log may match another's. Its values then give it away.
fn check_for(variable: &str) -> Check {
    let time = |pattern| -> Check {
        let format = TimeFormat::new(pattern, TimeZone::UTC).expect("the pattern is valid");
        Box::new(move |value| value.is_some_and(|text| format.parse(text).is_some()))
    };
    match variable {
        "time_local" => time(Some("%d/%b/%Y:%T %z")),
        "accept_date" => time(Some("%d/%b/%Y:%T%.f")),
        "time_iso8601" => time(None),
        // A line that starts with a list of forwarded addresses has no host.
        "host" => Box::new(|value| value.is_none_or(|text| !text.ends_with(b","))),
        _ if variable.contains("bytes") => {
            Box::new(|value| value.is_none_or(|text| parse_uint(text).is_some()))
        }
        _ => Box::new(|_| true),
    }
}
