//! The publisher report of `examples/exchange.toml`, fitted to where a sample keeps its messages.

use bidtally_expr::Type;
use bidtally_plan::{Step, spell_path};

use super::super::draft::{Draft, Rollup, quoted};
use super::super::names::{members, unused};
use super::super::sample::Sample;
use super::steps;

/// What logs call the member of a bid that says whether it won, in lower case and less any `_`.
const WIN_MARKS: [&str; 8] =
    ["won", "win", "winner", "winning", "iswon", "iswin", "iswinner", "iswinning"];
/// What they call one that says what became of it.
const OUTCOMES: [&str; 4] = ["status", "result", "outcome", "bidstatus"];
/// The texts by which either says that the bid won.
const WON_TEXTS: [&str; 6] = ["y", "yes", "true", "won", "win", "winner"];
const PROPERTY: &str = "COALESCE(CASE WHEN contains({domain}, '/') THEN url_host({domain}) \
    ELSE lower(NULLIF({domain}, '')) END, NULLIF({bundle}, ''), url_host({page}))";
const MEDIA: &str = "CASE WHEN {banner}::int + {video}::int + {audio}::int + {native}::int > 1 \
    THEN 'multi' WHEN {banner} THEN 'banner' WHEN {video} THEN 'video' WHEN {audio} THEN 'audio' \
    WHEN {native} THEN 'native' ELSE 'other' END";

/// Adds the report's fields to a draft. Its SQL names each field in braces, since the draft may
/// have another field of that name already.
struct Writer<'d, 'a> {
    draft: &'d mut Draft<'a>,
    sample: &'a Sample,
    request: &'a [Step],
    /// Each name in braces, and the name of its field.
    names: Vec<(&'static str, String)>,
}

/// Puts the rollup `report` first. It has the measures of bids only if bids name their slots.
pub fn add<'a>(
    draft: &mut Draft<'a>,
    sample: &'a Sample,
    request: &'a [Step],
    response: Option<&[Step]>,
) {
    let slots = steps(request, "imp[]");
    let slot_ids = sample.column(&steps(request, "imp[].id"));
    let has_slot_ids = slot_ids.is_some_and(|ids| 2 * ids.values.len() > sample.events(&slots));
    let has_responses = response.is_some();
    let response = response.filter(|response| {
        let names_slots = sample.column(&steps(response, "seatbid[].bid[].impid")).is_some();
        has_slot_ids && names_slots && response.starts_with(level_of(request))
    });
    if has_responses && response.is_none() {
        let guess = "bids cannot be matched with slots by `impid`, so `report` has no bids, wins \
            or revenue";
        draft.guesses.push(guess);
    }
    let mut writer = Writer { draft, sample, request, names: Vec::new() };
    writer.slot_fields(response);
    let (is_real, cur) = (writer.sql("COALESCE({test}::int, 0) = 0"), writer.sql("{request_cur}"));
    let has_stated_cur = response.is_some_and(|it| sample.column(&steps(it, "cur")).is_some());
    for rollup in &mut writer.draft.rollups {
        let is_of_bids = rollup.each != slots;
        if !is_of_bids || response.is_some() {
            rollup.filter = Some(is_real.clone());
            // Bids that name no currency are in their request's.
            rollup.keys.extend((is_of_bids && !has_stated_cur).then(|| cur.clone()));
        }
    }
    let mut row = "{media}";
    match response {
        Some(response) => {
            writer.bid_fields(response);
            if writer.has_many(response) {
                row = "{media} || {cur}";
            }
        }
        None => writer.slot_floor(),
    }
    let mut measures = vec![("requests", writer.requests(row)), ("slots", "count(*)".to_owned())];
    if response.is_some() {
        measures.extend(bid_measures());
    }
    measures.push(("mean_floor", in_one_currency("avg({slot_floor})")));
    if response.is_some() {
        measures.push(("median_second", in_one_currency("approx_quantile({second}, 0.5)")));
        measures.push(("p95_second", in_one_currency("approx_quantile({second}, 0.95)")));
    }
    let rollup = Rollup {
        name: "report".into(),
        each: slots,
        keys: ["{property}", "{country}", "{media}", "{cur}"].map(|key| writer.sql(key)).into(),
        filter: Some(is_real),
        window: "1h",
        measures: measures.iter().map(|(name, sql)| ((*name).into(), writer.sql(sql))).collect(),
    };
    draft.rollups.insert(0, rollup);
}

fn bid_measures() -> [(&'static str, String); 8] {
    let strays = "sum({all_bids} - {placed_bids}) FILTER (WHERE {first_slot})";
    [
        ("slots_with_bids", "count(*) FILTER (WHERE {slot_bids} > 0)".into()),
        ("bids", "sum({slot_bids})".into()),
        ("stray_bids", format!("COALESCE({strays}, 0)")),
        ("wins", "sum({slot_wins})".into()),
        ("bid_rate", "slots_with_bids / slots".into()),
        ("win_rate", "wins / bids".into()),
        ("revenue", in_one_currency("COALESCE(sum({paid}), 0) / 1000")),
        ("ecpm", in_one_currency("sum({paid}) / wins")),
    ]
}

/// Makes an amount NULL in a query that merges currencies, and not in a row of zeros.
fn in_one_currency(amount: &str) -> String {
    format!("CASE WHEN min({{cur}}) IS NOT DISTINCT FROM max({{cur}}) THEN {amount} END")
}

/// The innermost array that holds a message, or no steps.
fn level_of(root: &[Step]) -> &[Step] {
    &root[..root.iter().rposition(|step| *step == Step::Each).map_or(0, |last| last + 1)]
}

fn is_truth(value: &[u8]) -> bool {
    value == b"true" || value == b"false"
}

impl Writer<'_, '_> {
    fn slot_fields(&mut self, response: Option<&[Step]>) {
        let request = self.request;
        self.remark("For the rollup `report`: of each request, and of each of its slots.");
        let test = steps(request, "test");
        let is_bool = self.sample.column(&test).is_some_and(|test| test.share(is_truth) > 0);
        self.read("test", if is_bool { Type::Bool } else { Type::Uint }, &test);
        for (name, path) in [
            ("domain", "site.domain"),
            ("bundle", "app.bundle"),
            ("page", "site.page"),
            ("country", "device.geo.country"),
            ("floor_currency", "imp[].bidfloorcur"),
        ] {
            self.read(name, Type::String, &steps(request, path));
        }
        self.compute("property", Type::String, PROPERTY);
        for name in ["banner", "video", "audio", "native"] {
            let path = quoted(&spell_path(&steps(request, &format!("imp[].{name}"))));
            self.declare(name, Type::Bool, &format!("path = {path}, exists = true"));
        }
        self.compute("media", Type::String, MEDIA);

        // A request that got no bid belongs in the row of those that got one, so its currency is
        // the first that it allows.
        let allowed = steps(request, "cur[0]");
        let currencies = match response {
            None => vec![steps(request, "imp[0].bidfloorcur")],
            Some(root) if !self.has_many(root) => vec![steps(root, "cur"), allowed],
            Some(_) => vec![allowed],
        };
        let paths: Vec<_> = currencies.iter().map(|path| quoted(&spell_path(path))).collect();
        let options = format!("path = [{}], on_error = \"null\"", paths.join(", "));
        self.declare("stated_cur", Type::String, &options);
        let cur = "upper(COALESCE(NULLIF({stated_cur}, ''), 'USD'))";
        if response.is_some_and(|response| self.has_many(response)) {
            self.compute("request_cur", Type::String, cur);
        } else {
            self.compute("cur", Type::String, cur);
            self.names.push(("request_cur", self.sql("{cur}")));
        }
    }

    /// Whether each request has an array of responses, which each have a currency of their own.
    fn has_many(&self, response: &[Step]) -> bool {
        level_of(response) != level_of(self.request)
    }

    fn slot_floor(&mut self) {
        self.read("floor", Type::Decimal, &steps(self.request, "imp[].bidfloor"));
        let floor = "CASE WHEN upper(COALESCE(NULLIF({floor_currency}, ''), 'USD')) = {cur} THEN {floor} END";
        self.compute("slot_floor", Type::Decimal, floor);
    }

    /// Declares what the measure `requests` needs, and gives its SQL. `row` tells a request's rows apart.
    fn requests(&mut self, row: &str) -> String {
        let (slots, level) = (steps(self.request, "imp[]"), level_of(self.request));
        self.total("first_slot", Type::Bool, &slots, "is_first()");
        self.remark(
            "Only a request that lies in several rows has to be remembered, to count once.",
        );
        self.total("media_types", Type::Uint, level, &format!("count(DISTINCT {row})"));
        let request = if level.is_empty() { "_record" } else { "_element({media_types})" };
        "count(*) FILTER (WHERE {media_types} = 1 AND {first_slot}) + count(DISTINCT ".to_owned()
            + request
            + ") FILTER (WHERE {media_types} > 1)"
    }

    fn bid_fields(&mut self, response: &[Step]) {
        let (slots, level) = (steps(self.request, "imp[]"), level_of(self.request));
        let bids = steps(response, "seatbid[].bid[]");
        self.remark("Of slots that share an id, only the first gets the bids.");
        self.read("slot_id", Type::String, &steps(&slots, "id"));
        let slot = "CASE WHEN is_first(COALESCE({slot_id}, '')) THEN COALESCE({slot_id}, '') END";
        self.total("slot", Type::String, &slots, slot);
        self.remark("Of each bid, and then of each slot, from the bids that name it.");
        self.read("impid", Type::String, &steps(&bids, "impid"));
        self.compute("bid_slot", Type::String, "COALESCE({impid}, '')");
        self.read("price", Type::Decimal, &steps(&bids, "price"));
        let is_marked = self.win_mark(&bids);
        let is_own = "{bid_slot} = {slot}";
        let mut is_like = is_own;
        if self.has_many(response) {
            self.slot_currency(response, is_marked);
            is_like = "{bid_slot} = {slot} AND {bid_cur} = {cur}";
        }
        self.slot_floor();
        let own = |call: &str| format!("{call} FILTER (WHERE {is_like})");
        let count = format!("count({{price}}) FILTER (WHERE {is_own})");
        self.total("slot_bids", Type::Uint, &slots, &count);
        self.total("second", Type::Decimal, &slots, &own("nth_max({price}, 2)"));
        if is_marked {
            let won = |call: &str| format!("{call} FILTER (WHERE {{won}} AND {is_like})");
            self.total("slot_wins", Type::Uint, &slots, &won("count({price})"));
            self.total("paid", Type::Decimal, &slots, &won("sum({price})"));
        } else {
            let guess = "no member of the bids is known to mark a win, so in `report` each slot goes \
                to its highest bid, at that price, if it reaches the floor";
            self.draft.guesses.push(guess);
            self.remark("No bid is marked as won, so the highest wins if it reaches the floor.");
            self.total("top", Type::Decimal, &slots, &own("max({price})"));
            let paid = "CASE WHEN {top} >= COALESCE({slot_floor}, 0) THEN {top} END";
            self.compute("paid", Type::Decimal, paid);
            self.compute("slot_wins", Type::Uint, "CASE WHEN {paid} IS NULL THEN 0 ELSE 1 END");
        }
        self.total("all_bids", Type::Uint, level, "count({price})");
        self.total("placed_bids", Type::Uint, level, "COALESCE(sum({slot_bids}), 0)");
    }

    fn slot_currency(&mut self, response: &[Step], is_marked: bool) {
        self.remark("Responses differ in currency, so a slot takes its winner's or its bids'.");
        self.read("response_cur", Type::String, &steps(response, "cur"));
        let bid_cur = "upper(COALESCE(NULLIF({response_cur}, ''), {request_cur}))";
        self.compute("bid_cur", Type::String, bid_cur);
        let tests = [" AND {won}", " AND {bid_cur} = {request_cur}", ""];
        let among =
            |test| format!("min({{bid_cur}}) FILTER (WHERE {{bid_slot}} = {{slot}}{test}), ");
        let choices = String::from_iter(tests[usize::from(!is_marked)..].iter().map(among));
        let cur = format!("COALESCE({choices}{{request_cur}})");
        self.total("cur", Type::String, &steps(self.request, "imp[]"), &cur);
    }

    /// Declares `won`, if the sample's bids say which did.
    fn win_mark(&mut self, bids: &[Step]) -> bool {
        let is_flag = |value: &[u8]| is_truth(value) || value == b"0" || value == b"1";
        let says_won =
            |value: &[u8]| WON_TEXTS.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(value));
        for column in self.sample.filled().filter(|column| column.level() == bids) {
            let name = members(&column.steps).next_back().unwrap_or_default();
            let name = name.replace('_', "").to_lowercase();
            let is_mark = WIN_MARKS.contains(&name.as_str());
            if is_mark && column.all(is_flag) {
                self.read("won", Type::Bool, &column.steps);
                return true;
            }
            let is_outcome = OUTCOMES.contains(&name.as_str()) && column.share(is_flag) == 0;
            if (is_mark || is_outcome) && !column.all(|value| !says_won(value)) {
                self.read("outcome", Type::String, &column.steps);
                let texts = WON_TEXTS.map(|text| format!("'{text}'")).join(", ");
                self.compute("won", Type::Bool, &format!("lower({{outcome}}) IN ({texts})"));
                return true;
            }
        }
        false
    }

    /// Uses the draft's field for a path, or declares one. A bad name or id costs no record.
    fn read(&mut self, name: &'static str, ty: Type, path: &[Step]) {
        if let Some(field) = self.draft.name_at(path) {
            self.names.push((name, field.into()));
            return;
        }
        let on_error = if ty == Type::String { ", on_error = \"null\"" } else { "" };
        self.declare(name, ty, &format!("path = {}{on_error}", quoted(&spell_path(path))));
    }

    fn compute(&mut self, name: &'static str, ty: Type, sql: &str) {
        self.total(name, ty, &[], sql);
    }

    /// Declares an aggregate, which has a value for each element of `per`, or else for the record.
    fn total(&mut self, name: &'static str, ty: Type, per: &[Step], sql: &str) {
        let mut options = format!("expr = {}", quoted(&self.sql(sql)));
        if !per.is_empty() {
            options.insert_str(0, &format!("per = {}, ", quoted(&spell_path(per))));
        }
        self.declare(name, ty, &options);
    }

    fn declare(&mut self, name: &'static str, ty: Type, options: &str) {
        let own = self.names.iter().map(|(_, field)| field.as_str());
        let field = unused(name, self.draft.fields.iter().map(|it| it.name.as_str()).chain(own));
        self.draft.more_fields.push(format!("{field} = {{ type = \"{ty}\", {options} }}"));
        self.names.push((name, field));
    }

    fn remark(&mut self, text: &str) {
        self.draft.more_fields.push(format!("# {text}"));
    }

    fn sql(&self, template: &str) -> String {
        let fill =
            |sql: String, (name, field): &(_, String)| sql.replace(&format!("{{{name}}}"), field);
        self.names.iter().fold(template.into(), fill)
    }
}
