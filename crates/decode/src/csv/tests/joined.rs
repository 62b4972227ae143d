//! Files that were joined end to end, each with its header.

use super::*;

#[test]
fn each_header_places_the_columns_below_it() {
    for file in [
        "site,price\na,1\nprice,site\n2,b\nsite,price\nc,3",
        "site,price\r\na,1\r\n\u{feff}\"PRICE\", Site \r\n2,b\r\n3,c\r\n",
        "site,price,x\na,1,\nprice,y,site\n2,,b\nz,site,price\n,c,3",
    ] {
        check(&sales(""), file, &["a,1", "b,2", "c,3"], &[]);
    }
    check(&sales("columns = ['site', 'price']"), "a,1\nprice,site\n2,b", &["a,1", "b,2"], &[]);
    let accented = plan("format = 'csv'", "'é' = 'string'\n'ü' = 'string'");
    check(&accented, "é,ü\na,b\nÜ,É\nb,a\n", &["a,b"; 2], &[]);
}

#[test]
fn the_decimal_mark_is_inferred_from_the_moved_column() {
    check(&sales(""), "site;price\na;1,234\nprice;site\n0,5;1.5", &["a,1.234", "1.5,0.5"], &[]);
}

#[test]
fn data_that_only_resembles_a_header_is_data() {
    let both = plan("format = 'csv'", "k = 'string'\nn = 'string'");
    check(&both, "k,n\nn,n\nx,k\na,b", &["n,n", "x,k", "a,b"], &[]);
    check(&both, "k,n\n\"a\nn,k\nb\",c\nd,e\n", &["a\nn,k\nb,c", "d,e"], &[]);
    let one = plan("format = 'csv'", "k = 'string'");
    check(&one, "k,n,\na,k,\nb,n,k\nn,,k\n,,c", &["a", "b", "c"], &[]);
    check(&one, "k\nk\na", &["k", "a"], &[]);
}

#[test]
fn long_files_in_any_order_read_alike_in_any_chunks() {
    let plan = plan("format = 'csv'", "a = 'uint'\nbb = 'uint'\n'c c' = 'uint'");
    for seed in 0..10 {
        let rng = &mut Rng::with_seed(seed);
        let (mut file, mut expected) = (String::new(), Vec::new());
        for _ in 0..6 {
            let mut order = [0, 1, 2];
            rng.shuffle(&mut order);
            file += &(order.map(|at| ["A", "bB", "c c"][at]).join(",") + "\n");
            for _ in 0..rng.usize(..2000) {
                let cells = [(); 3].map(|()| rng.u32(..).to_string());
                file += &(order.map(|at| &cells[at][..]).join(",") + "\n");
                expected.push(cells.join(","));
            }
        }
        let outcome = read_every_way(&plan, file.as_bytes(), &[rng.usize(500..5000), 70_000]);
        assert!(outcome.unwrap().records == expected, "seed {seed}");
    }
}
