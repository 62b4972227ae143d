//! Rows of totals, and rows that only look like them.

use super::*;

const REPORT: &str = "site,views,cpc,price\nBrand,900,0.42,12.50\nGeneric,\"1,800\",0.75,7.50\n";

#[track_caller]
fn check_report(file: &str, records: &[&str], notes: &[&str]) {
    let outcome = read_every_way(&sales(""), file.as_bytes(), &[1, 30, 64]).unwrap();
    check_outcome(&outcome, records, &[]);
    assert_eq!(outcome.notes(), notes);
}

#[test]
fn a_row_is_left_out_when_its_label_and_sums_both_say_so() {
    for (row, label) in [
        ("Total,\"2,700\",0.5,20.00", "Total"),
        ("\"GRAND TOTAL\",2700,,20.01", "GRAND TOTAL"),
        ("Total:,, --,20", "Total:"),
        ("合計,2700,0.5,20", "合計"),
    ] {
        let note = format!("4: 1 TotalsRow : {label}");
        check_report(&format!("{REPORT}{row}\n"), &["Brand,12.5", "Generic,7.5"], &[&note]);
    }
    check_report("site,price\na,5\nTotal,5", &["a,5"], &["3: 1 TotalsRow : Total"]);
    check_report("site,price\nTotal,7\na,5\nb,2", &["a,5", "b,2"], &["2: 1 TotalsRow : Total"]);
}

#[test]
fn a_bare_total_whose_sums_disagree_counts() {
    for (row, price) in [("1000,0.5,9.25", "9.25"), ("2700,0.5,25.00", "25"), ("5,,1", "1")] {
        let records = ["Brand,12.5", "Generic,7.5", &format!("Total,{price}")];
        check_report(&format!("{REPORT}Total,{row}\n"), &records, &["4: 1 DoubtfulTotal : Total"]);
    }
    let by_chance = "site,clicks,price\na,1,100\nb,1,5\nTotal,2,7\n";
    check_report(by_chance, &["a,100", "b,5", "Total,7"], &["4: 1 DoubtfulTotal : Total"]);
    check_report("site,price\na,5\nTotal Wine,5", &["a,5", "Total Wine,5"], &[]);
}

#[test]
fn subtotals_are_left_out() {
    let rows = "Total: Account,5000,0.5,99\nTotal: Search,900,0.42,12.50\nTotal,2700,0.5,20\n";
    let note = "4: 3 TotalsRow : Total: Account";
    check_report(&format!("{REPORT}{rows}"), &["Brand,12.5", "Generic,7.5"], &[note]);
    let pivot = "site,price\na,1\na,2\na Total,3\nb,4\nSubtotal,4\nGrand Total,7\n";
    check_report(pivot, &["a,1", "a,2", "b,4"], &["4: 3 TotalsRow : a Total"]);
    check_report("site,note,price\na,Total: 3 items,1\n", &["a,1"], &[]);
}

#[test]
fn each_of_joined_reports_has_its_own_total() {
    let file = "site,price\na,1\nb,2\nTotal,3\nprice,site\n4,c\n5,d\n9,Total\n";
    check_report(file, &["a,1", "b,2", "c,4", "d,5"], &["4: 2 TotalsRow : Total"]);
}

#[test]
fn a_total_is_told_after_more_rows_than_are_kept() {
    const ROWS: u64 = 50_000;
    let rows = format!("{},2\n", "x".repeat(99)).repeat(ROWS as usize);
    for (total, accepted) in [(2 * ROWS, ROWS), (1_000, ROWS + 1)] {
        let file = format!("site,price\n{rows}Total,{total}\n");
        let outcome = read_every_way(&sales(""), file.as_bytes(), &[256 << 10]).unwrap();
        assert_eq!(outcome.report.counts.accepted, accepted);
    }
}

#[test]
fn a_log_with_no_header_has_no_totals() {
    check(&sales("columns = ['site', 'price']"), "a,5\nTotal,5", &["a,5", "Total,5"], &[]);
}

#[test]
fn a_row_with_no_label_is_left_out_if_two_columns_are_its_sums() {
    let (header, rows) = ("site,day,views,price\n", "a,5 Jan,900,12.5\nb,5 Jan,80,7.5\n");
    let records = ["a,12.5", "b,7.5"];
    check_report(&format!("{header}{rows},,980,20\n"), &records, &["4: 1 TotalsRow : ,,980,20"]);
    let note = "2: 1 TotalsRow : ,5 Jan,980,20";
    check_report(&format!("{header},5 Jan,980,20\n{rows}"), &records, &[note]);
    check_report(&format!("{header}{rows},,5,20\n"), &["a,12.5", "b,7.5", "NULL,20"], &[]);
    check_report("site,price\na,1\nb,2\n,3\n", &["a,1", "b,2", "NULL,3"], &[]);
}

#[test]
fn the_notes_below_a_table_are_left_out() {
    let records = ["Brand,12.5", "Generic,7.5"];
    for gap in ["\n", "\n\n", "\r\n", "\r\n\r\n", "\n\n\n"] {
        let file =
            format!("{REPORT}{gap}Report Time:,14:14\nAll rights, such as they are, reserved\n");
        let line = 4 + gap.matches('\n').count();
        check_report(&file, &records, &[&format!("{line}: 2 Footer : Report Time:")]);
    }
    check_report(&format!("{REPORT}\n\"(c) A, B, C\""), &records, &["5: 1 Footer : (c) A, B, C"]);
    check(&sales(""), format!("{REPORT}torn,1\n"), &records, &["4: expected 4 columns"]);
    let other = format!("{REPORT}\n{}", "a,1\n".repeat(42));
    check(&sales(""), other, &records, &["expected 4 columns"; 2]);
}

#[test]
fn any_chunk_size_finds_the_same_totals_in_a_damaged_report() {
    let report = format!("{REPORT},2700,,20\nx,1,1,1\nSubtotal,1,1,1\n\nNote:,a\nb\n\n{REPORT}");
    let damage: [&[u8]; 9] = [b"", b"\"", b",", b"\n", b"\r", b"\n\n", b"\0", b"Total", b"Total: "];
    for seed in 0..1000 {
        let (rng, mut file) = (&mut Rng::with_seed(seed), report.clone().into_bytes());
        mutate(rng, &mut file, &damage);
        read_every_way(&sales(""), &file, &[1, rng.usize(2..40)]).ok();
    }
}

#[test]
fn reach_and_frequency_need_not_add_up() {
    let rows = "1 Dec,a,800,1.25,1000,10.10\n1 Dec,b,900,2.22,2000,20.20\n";
    let header = "day,site,reach,frequency,views,price\n";
    let records = ["a,10.1", "b,20.2"];
    let first = "1 Dec,,1200,2.5,3000,30.30";
    check_report(&format!("{header}{first}\n{rows}"), &records, &["2: 1 TotalsRow : 1 Dec"]);
    let last = format!("{header}{rows},Total,1200,2.5,3000,");
    check_report(&format!("{last}30.30\n"), &records, &["4: 1 TotalsRow : Total"]);
    let records = ["a,10.1", "b,20.2", "Total,25.3"];
    check_report(&format!("{last}25.30\n"), &records, &["4: 1 DoubtfulTotal : Total"]);
}

#[test]
fn a_label_may_follow_a_date_or_have_other_words() {
    let report = "day,site,views,price\n2026-12-01,a,1000,10.10\n2026-12-01,b,2000,20.20\n";
    for label in
        ["Total of 2 results", "TOTAL (2)", "Report total", "All campaigns", "Summe", "Итого", ""]
    {
        let file = format!("{report}2026-12-01,{label},3000,30.30\n");
        check(&sales(""), file, &["a,10.1", "b,20.2"], &[]);
    }
    check(
        &sales(""),
        format!("{report}2026-12-01,Total: Account,9000,99\n"),
        &["a,10.1", "b,20.2"],
        &[],
    );
    check_report("site,price\na,1\nb,2\nSummer,3\n", &["a,1", "b,2", "Summer,3"], &[]);
    check_report(
        "n,site,views,price\n1,,1,1\n2,,2,2\n3,,3,3\n",
        &["NULL,1", "NULL,2", "NULL,3"],
        &["4: 1 UnlabelledTotal : 3"],
    );
}

#[test]
fn a_last_row_of_sums_under_an_unknown_label_counts_with_a_warning() {
    let records = ["Brand,12.5", "Generic,7.5", "Toplam,20"];
    for end in ["", "\n", "\r\n\r\n"] {
        let file = format!("{REPORT}Toplam,2700,0.5,20.00{end}");
        check_report(&file, &records, &["4: 1 UnlabelledTotal : Toplam"]);
    }
    let one_column = "site,price\na,1\nb,2\nc,4\nd,8\nRazem,15\n";
    let records = ["a,1", "b,2", "c,4", "d,8", "Razem,15", "e,1"];
    check_report(one_column, &records[..5], &["6: 1 UnlabelledTotal : Razem"]);
    check_report(&format!("{one_column}e,1\n"), &records, &[]);
    check_report("site,price\na,1\nb,2\nc,3\n", &["a,1", "b,2", "c,3"], &[]);
}
