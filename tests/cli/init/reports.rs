//! `bidtally init` on made-up reports with the traits of ad platforms' exports.

use super::{assert_has, infer, print, total};
use crate::support::Folder;

/// The totals that a sample's own config gives, which must have just these measures.
#[track_caller]
fn assert_sums(sample: &str, expected: &[(&str, &str)]) -> String {
    let (folder, config) = infer(sample);
    let table = print(&folder, "totals");
    let names = table.lines().next().unwrap().split(',').skip_while(|name| *name != "count");
    let found: Vec<_> = names.map(|name| (name, total(&table, name))).collect();
    let found: Vec<_> = found.iter().map(|(name, sum)| (*name, &sum[..])).collect();
    assert_eq!(found, expected, "{config}");
    table
}

#[test]
fn the_events_own_time_is_chosen_and_averages_are_not_summed() {
    let table = assert_sums(
        "load_timestamp,seen_timestamp,seen_timestamp_utc,site,avg_cpm,max_cpc,click,win_cost_micros_usd\n\
         2026-01-01 00:00:00,2026-01-05 07:00:00,2026-01-05 12:00:00,a,1.5,2,1,1500\n\
         2026-01-01 00:00:00,2026-01-05 07:06:00,2026-01-05 12:06:00,a,2.5, --,0,2500\n\
         2026-01-01 00:00:00,2026-01-05 07:12:00,2026-01-05 12:12:00,b,2,3,1,2000\n",
        &[("count", "3"), ("total_click", "2"), ("total_win_cost_micros_usd", "6000")],
    );
    let starts: Vec<_> = table.lines().skip(1).map(|row| &row[11..22]).collect();
    assert_eq!(starts, ["12:00:00Z,a", "12:05:00Z,a", "12:10:00Z,b"]);
}

#[test]
fn times_of_other_things_are_passed_over() {
    // In each, the second column has the event's time.
    for (header, first, second) in [
        (
            "timestamp,seen",
            "2026-01-01 03:00:00,2026-01-05 12:00:00",
            "2026-01-01 03:00:00,2026-01-05 12:01:00",
        ),
        ("_synced,date", "2026-01-07 03:00:00,2026-01-05", "2026-01-07 03:00:01,2026-01-05"),
        (
            "local_time,when",
            "2026-01-05 07:00:00,2026-01-05 12:00:00",
            "2026-01-05 07:01:00,2026-01-05 12:01:00",
        ),
        ("timestamp,epoch", "2026-01-05 07:00:00,1767614400", "2026-01-05 07:01:00,1767614460"),
        (
            "TouchTime,EventTime",
            "2026-01-02 07:00:00,2026-01-05 12:00:00",
            "2026-01-03 07:01:00,2026-01-05 12:01:00",
        ),
        (
            "click_time,sale_time",
            "2026-01-02 07:00:00,2026-01-05 12:00:00",
            "2026-01-03 07:01:00,2026-01-05 12:01:00",
        ),
        ("date_stop,date_start", "2026-01-06,2026-01-05", "2026-01-07,2026-01-06"),
    ] {
        let config = infer(format!("{header}\n{first}\n{second}\n")).1;
        let name = header.split(',').nth(1).unwrap();
        assert_has(&config, &[&format!("\ntime = \"{name}\"")]);
    }
    let table = print(&infer("Date,Time,cost\n13/12/2025,9:07 PM,1\n").0, "totals");
    assert!(table.ends_with("\n2025-12-13T21:05:00Z,1,1\n"), "{table}");
}

#[test]
fn a_report_is_read_with_its_title_separators_and_dashes() {
    let table = assert_sums(
        "Campaign report\n\"January 4, 2026 - January 5, 2026\"\n\
         Day,Campaign,Currency code,Impr.,Clicks,CTR,Avg. CPC,Cost\n\
         2026-01-04,Brand,USD,\"12,400\",310,2.50%,3.99,\"1,236.90\"\n\
         2026-01-04,Generic,USD,800,10,1.25%,1.20,12.00\n\
         2026-01-05,Brand,USD,950,20,2.11%,2.00,40.00\n\
         2026-01-05,Paused,USD,0,0, --, --,0.00\n",
        &[
            ("count", "4"),
            ("total_Impr", "14150"),
            ("total_Clicks", "340"),
            ("total_Cost", "1288.9"),
        ],
    );
    assert!(table.starts_with("window_start,Campaign,Currency_code,count,"), "{table}");
    assert_eq!(table.lines().count(), 5);
    assert_sums(
        "site,cost\na,$1.50\nb,\"$1,000.00\"\n",
        &[("count", "2"), ("total_cost", "1001.5")],
    );
}

#[test]
fn rows_of_totals_are_not_counted() {
    let sums =
        [("count", "2"), ("total_Impr", "980"), ("total_Clicks", "40"), ("total_Cost", "20")];
    assert_sums(
        "Campaign report\nAll time\n\
         Campaign status,Campaign,Budget,Currency code,Impr.,Clicks,Avg. CPC,Cost\n\
         Enabled,Brand,50.00,USD,900,30,0.42,12.50\nEnabled,Generic,20.00,USD,80,10,0.75,7.50\n\
         Total: Campaigns,,,USD,980,40,0.50,20.00\nTotal: Account,,,USD,980,40,0.50,20.00\n\
         Total: Search,,,USD,980,40,0.50,20.00\n",
        &sums,
    );
    let header = "Day,Campaign,Impr.,Clicks,Cost\n";
    let rows = "2026-01-05,Brand,900,30,12.50\n2026-01-05,Generic,80,10,7.50\n";
    for report in [
        format!("{header}{rows}Total,,980,40,20.00\n"),
        // Display & Video 360 gives the row no label. Meta also dates it, and puts it first.
        format!("{header}{rows},,980,40,20.00\n"),
        format!("{header}2026-01-05,,980,40,20.00\n{rows}"),
    ] {
        assert!(assert_sums(&report, &sums).contains("\n2026-01-05T00:00:00Z,Brand,1,"));
    }
    let by_chance = "ts,site,price,click\n2026-01-05 11:00:00,a,,1\n2026-01-05 11:01:00,b,2,0\n\
                     2026-01-05 11:02:00,a,3,1.0\n";
    assert_sums(by_chance, &[("count", "3"), ("total_price", "5"), ("total_click", "2")]);
    let unnamed = format!("{header}{rows}2026-01-05,,5,40,1\n");
    assert_eq!(total(&print(&infer(unnamed).0, "totals"), "count"), "3");
}

#[test]
fn only_what_adds_up_is_summed() {
    let summed = [
        "Amount spent (USD)",
        "Revenue (Adv Currency)",
        "Column.CPM_AND_CPC_REVENUE",
        "Conv. value",
        "cost_in_local_currency",
        "media_cost_adv_currency",
        "billed_charge_local_micro",
        "costMicros",
        "Clicks (all)",
        "Kosten",
    ];
    let others = [
        "Avg. cost",
        "Cost / conv.",
        "Cost per click",
        "Max. CPC",
        "CPM",
        "eCPM (USD)",
        "min_price",
        "Impr. (Top) %",
        "Search impr. share",
        "Conv. rate",
        "Budget",
        "campaign_budget_amount",
        "keyword_bid",
        "target_cpa_amount",
        "bidfloor",
        "Reach",
        "Unique clicks",
        "click_id",
        "cost_id",
        "lifetime_spend",
        "Account number",
    ];
    let names = [&others[..], &summed].concat();
    let config = infer(format!("{}\n{}\n", names.join(","), vec!["2"; names.len()].join(","))).1;
    let field = |name: &str| {
        let words = name.split(|letter: char| !letter.is_alphanumeric());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    };
    let sums = config.lines().filter_map(|line| line.split_once("\"sum(")?.1.strip_suffix(")\""));
    assert_eq!(sums.collect::<Vec<_>>(), summed.map(field));
}

#[test]
fn a_wide_files_money_is_summed_wherever_it_stands() {
    let names: String = (0..600).map(|number| format!("kind{number}_clicks,")).collect();
    let ones = "1,".repeat(600);
    let (folder, config) = infer(format!("{names}Clicks,Cost,Revenue\n{ones}2,1.5,\n{ones}3,,\n"));
    let table = print(&folder, "totals");
    assert_eq!([total(&table, "total_Cost"), total(&table, "total_Clicks")], ["1.5", "5"]);
    assert_has(&config, &["sum(Revenue)"]);
}

#[test]
fn a_footer_is_not_taken_for_the_table() {
    let folder = Folder::with_config("");
    let footer = "\nReport Time:,2026/01/06 14:14 GMT\n".to_owned() + &"Group By:,Date\n".repeat(6);
    let table = "Date,Advertiser,Line Item,Impressions,Clicks,Revenue (Adv Currency)\n\
                 2026/01/05,A,x,900,30,12.5\n2026/01/05,A,y,80,10,7.5\n,,,980,40,20\n";
    folder.write("sample", format!("{table}{footer}"));
    let done = folder.bidtally("init sample").exits(0).says("7 lines below the table");
    let done = done.says("1 row of totals was left out").says("2 accepted, 0 filtered, 0 rejected");
    assert_has(&done.stdout, &["time = \"Date\"", "sum(Revenue_Adv_Currency)"]);
}

#[test]
fn a_rate_settles_what_a_counts_separator_means() {
    let sums = [("count", "1"), ("total_Klicks", "1200")];
    assert_sums("Kampagne;Klicks;CTR\nMarke;1.200;2,50%\n", &sums);
    let folder = Folder::with_config("");
    folder.write("sample", "Kampagne;Klicks\nMarke;1.200\n");
    assert_eq!(folder.bidtally("init sample").exits(1).says("decimal_mark").stdout, "");
}

#[test]
fn a_delimiter_may_end_the_rows_or_the_header() {
    for sample in ["site,cost\na,1.5,\nb,2,\n", "site,cost,\na,1.5\nb,2\n"] {
        assert_sums(sample, &[("count", "2"), ("total_cost", "3.5")]);
    }
}

#[test]
fn measures_and_addresses_are_not_keys() {
    let rows = "2026-01-05,Spring 2026,192.0.2.1,0,5\n2026-01-05,Fall 2026,192.0.2.1,1,5\n";
    let config = infer(format!("date,Ad name,client,likes,clicks\n{rows}")).1;
    assert_has(&config, &["keys = [\"Ad_name\"]"]);
}

#[test]
fn an_amount_under_an_unknown_name_is_not_passed_over_in_silence() {
    let rows = "2026-01-04;Marke;12,50\n2026-01-05;Marke;7,50\n";
    let sums = [("total_Ausgegebener_Betrag_EUR", "20")];
    assert_sums(&format!("Tag;Kampagne;Ausgegebener Betrag (EUR)\n{rows}"), &sums);
    let folder = Folder::with_config("");
    folder.write("sample", format!("Tag;Kampagne;Wydatki\n{rows}"));
    folder.bidtally("init sample").exits(0).says("warning: field Wydatki is not summed");
}
