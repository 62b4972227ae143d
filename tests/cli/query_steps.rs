//! A query's `step`, `timezone` and `fill`, and answers as gauges.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::books::{LEDGER, impression};
use crate::monitoring::promtool;
use crate::query::path_of;
use crate::server::{Expect, Server, folder_for};
use crate::support::Folder;
use crate::windows::rows;

fn folder_with(keep: &str) -> Folder {
    let plan = format!(
        "streams.sales = {{ time = 'at', keep = '{keep}', fields = {{ at = 'time', bidder = 'string', price = 'decimal' }} }}
         [rollups.sales]
         stream = 'sales'
         keys = ['bidder']
         window = '1h'
         measures = {{ count = 'count(*)', revenue = 'sum(price)', mean = 'avg(price)' }}
         [rollups.derived]
         stream = 'sales'
         keys = []
         window = '1h'
         measures = {{ net = 'sum(price) - 1', each = 'sum(price) / count(*)', median = 'approx_quantile(price, 0.5)' }}"
    );
    folder_for(&plan, "")
}

fn send(server: &Server, sales: impl IntoIterator<Item = (i64, Value)>) {
    let record = |(at, bidder)| json!({ "at": at, "bidder": bidder, "price": 2 }).to_string();
    server.post("sales", sales.into_iter().map(record).collect::<String>()).gives(200);
}

fn second(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

#[test]
fn steps_follow_a_zones_calendar_and_say_when_they_are_cut() {
    let folder = folder_with("forever");
    let (server, first) = (Server::start(&folder), second("2026-02-27T05:00Z"));
    // One sale in each hour, up to the end of March in New York.
    send(&server, (0..33 * 24 - 1).map(|hour| (first + 3600 * hour, json!("a"))));
    let ask = |more: &str| rows(&server, "sales", &format!("timezone=America/New_York&{more}"));
    assert_eq!(
        ask("step=1mo"),
        ["2026-02-01T05:00:00Z,a,48,96,2", "2026-03-01T05:00:00Z,a,743,1486,2"]
    );
    let days = ["2026-03-09T04:00:00Z,24,48,2", "2026-03-08T05:00:00Z,23,46,2"];
    assert_eq!(
        ask("step=1d&by=window_start&from=2026-03-08&to=2026-03-10&order=-window_start"),
        days
    );
    assert_eq!(ask("step=1d&by=window_start&where=window_start = '2026-03-08'"), days[1..]);
    assert_eq!(ask("by=&from=2026-03-08&to=2026-03-09"), ["23,46,2"]);

    let words = "--step 1mo --timezone America/New_York --from 2026-02-28 --to 2026-04-01";
    let cut = folder.bidtally(&format!("query sales --api {} --format csv {words}", server.api));
    let cut = cut.exits(0).says("only a part of the step at 2026-02-01T00:00:00-05:00");
    assert!(
        cut.stdout.contains("01T05:00:00Z,a,24,") && !cut.stderr.contains("step at 2026-03"),
        "{cut:?}"
    );

    for (parameters, cause) in [
        ("step=1d&timezone=Asia/Kolkata", "does not line up"),
        ("timezone=Asia/Kolkata&from=2020-01-01&to=2020-01-02", "does not line up"),
        ("step=1d&timezone=Australia/Lord_Howe&from=2026-03-01&to=2026-05-01", "2026-04-05T13:30"),
        ("step=30m", "stored per 1h in UTC"),
        ("step=5mo", "divide a year"),
        ("step=0s", "at least 1ms"),
        ("step=day", "`step` is a length"),
        ("timezone=Tokyo", "`Asia/Tokyo`?"),
        ("fill=yes", "`fill` is"),
        ("fill=true&where=bidder = 'a' OR window_start > '2026-01-01'", "cannot test both"),
    ] {
        server.api("GET", &path_of("sales", parameters)).fails(400, cause);
    }
    server.api("GET", &path_of("sales", "fill=true&from=1800-01-01")).fails(422, "");
}

#[test]
fn zeros_show_a_bidder_that_has_stopped() {
    let folder = folder_with("forever");
    let (server, noon) = (Server::start(&folder), second("2026-01-05T12:00Z"));
    let sales = [(0, "a"), (2, "a"), (-3, "stopped"), (-72, "gone")];
    send(&server, sales.map(|(hour, bidder)| (noon + 3600 * hour, json!(bidder))));
    let ask = |more: &str| {
        let rows =
            rows(&server, "sales", &format!("from=2026-01-05 12:00&to=2026-01-05 15:00&{more}"));
        rows.join(" ").replace("2026-01-05T", "").replace(":00:00Z", "")
    };
    assert_eq!(ask("fill=0s"), "12,a,1,2,2 13,a,0,0, 14,a,1,2,2");
    assert_eq!(ask("fill=true&by=window_start"), "12,1,2,2 13,0,0, 14,1,2,2");
    assert_eq!(ask("fill=true&by=bidder"), "a,2,4,2 stopped,0,0,");
    assert_eq!(ask("fill=7d&by=bidder&where=revenue = 0"), "gone,0,0, stopped,0,0,");
    assert_eq!(ask("fill=true&by=bidder&per=bidder&where=count = 0"), "stopped,0,0,");
    let quiet = ask("fill=true&per=bidder&where=revenue < 3");
    assert_eq!(quiet, "12,stopped,0,0, 13,stopped,0,0, 14,stopped,0,0,");
    assert_eq!(ask("fill=true&order=count,-window_start&limit=2"), "14,stopped,0,0, 13,a,0,0,");
    assert_eq!(ask("fill=true&step=3h&where=bidder <> 'a'"), "12,stopped,0,0,");
    assert_eq!(ask("fill=true&by=&where=bidder = 'none'"), "0,0,");
    let derived = rows(&server, "derived", "fill=true&from=2026-01-05 13:00&to=2026-01-05 14:00");
    assert_eq!(derived, ["2026-01-05T13:00:00Z,-1,,"]);
}

#[test]
fn no_zero_stands_for_a_time_that_has_expired_or_is_still_to_come() {
    let folder = folder_with("5h");
    let (server, now) = (Server::start(&folder), Timestamp::now().as_second());
    send(&server, [(now - 7200, json!("a"))]);
    let ask = |more: &str| rows(&server, "sales", &format!("fill=true&{more}"));
    let hours = ask(&format!("from=-30h&to={}", now + 30 * 3600));
    let starts: Vec<_> = hours.iter().map(|row| second(&row[..20])).collect();
    assert!(starts.len() >= 4 && starts.is_sorted_by(|one, next| next - one == 3600), "{hours:?}");
    assert!(
        starts[0] > now - 6 * 3600
            && starts[starts.len() - 1] + 3600 <= Timestamp::now().as_second()
    );
    assert_eq!(ask(&format!("by=bidder&from={}", now + 3600)), [""; 0]);
    assert_eq!(ask("by=window_start&from=-30h&to=-20h"), [""; 0]);
}

#[test]
fn gauges_pass_promtool_and_repeat_no_series() {
    let folder = folder_with("48h");
    let (server, now) = (Server::start(&folder), Timestamp::now().as_second());
    let bidders = [json!(null), json!(""), json!("\"\""), json!("a\\\n\"b")];
    send(&server, bidders.map(|bidder| (now - 5 * 3600, bidder)));
    let page = |more: &str| {
        let reply =
            server.api("GET", &path_of("sales", &format!("format=prometheus&{more}"))).gives(200);
        assert!(reply.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
        let text = reply.text().to_string();
        promtool(&["check", "metrics"], &text).exits(0);
        text
    };
    let stopped = page("by=bidder&from=closed-1h&to=closed&fill=true");
    let revenue: Vec<_> =
        stopped.lines().filter_map(|it| it.strip_prefix("bidtally_sales_revenue")).collect();
    assert_eq!(
        revenue,
        [" 0", r#"{bidder="\"\""} 0"#, r#"{bidder="\"\"\"\""} 0"#, r#"{bidder="a\\\n\"b"} 0"#]
    );
    assert!(
        !stopped.contains("\nbidtally_sales_mean") && stopped.ends_with("\nbidtally_complete 1\n")
    );
    assert!(page("by=").contains("\nbidtally_sales_count_value 4\n"));
    assert!(page("").contains("\nbidtally_sales_mean{window_start=\""));
    assert!(page("from=-30d").ends_with("\nbidtally_complete 0\n"));
}

#[test]
fn accounts_and_campaigns_come_whole_as_gauges() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({ "budget": { "daily": "150" } }));
    let more = (0..1001).map(|number| (format!("a{number}"), json!({})));
    server.ask("POST", "catalog", json!({ "accounts": Value::from_iter(more) })).gives(200);
    server.book([impression("a1", "2500")]);
    let page = |list: &str| {
        let reply = server.api("GET", &format!("/v1/{list}?format=prometheus")).gives(200);
        let text = reply.text().to_string();
        promtool(&["check", "metrics"], &text).exits(0);
        text
    };
    let (accounts, campaigns) = (page("accounts"), page("campaigns"));
    assert_eq!(accounts.matches("\nbidtally_account_balance{").count(), 1002);
    assert!(accounts.contains(r#"_balance{account="acme",currency="USD"} -2.5"#));
    for (gauge, value) in [("spend", "2.5"), ("active", "1"), ("budget_daily", "150")] {
        let line = format!("campaign_{gauge}{{campaign=\"c1\",account=\"acme\"}} {value}\n");
        assert!(campaigns.contains(&line), "{line} is not in {campaigns}");
    }
    server.api("GET", "/v1/accounts?format=prometheus&limit=5").fails(400, "the whole list");
}
