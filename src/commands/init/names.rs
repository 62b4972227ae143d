//! What a member's name says of its values, and the name that its field gets.

use bidtally_plan::Step;

const NAME_CHARS_MAX: usize = 48;
const MONEY: &str = "amount bid charge charges commission earnings fee fees payout profit sales spent \
    betrag coste costo coût custo dépenses gasto gastado importe kosten montant umsatz 費用";
/// These also end compounds, such as `winprice`.
const MONEY_ENDINGS: &str = "cost costs price revenue spend";
/// With one of these, `value` is money, as in `Conv. value`.
const VALUED: &str = "conv conversion conversions cost order purchase purchases revenue";
/// Words that may follow the one which says what a column holds, as in `bytes_sent`.
const QUALIFIERS: &str = "usd eur gbp jpy cny aud brl cad chf dkk inr krw mxn nok pln sek \
    micro micros cents dollar \
    dollars local net gross total sum sent received read served d day days";
const QUANTITIES: &str = "bids bytes clicks completions conv conversions count engagements \
    impr impressions imps installs interactions leads pageviews plays purchases qty quantity \
    requests responses sessions swipes taps views wins \
    clics cliques impresiones impressionen impressões klicks";
const EVENTS: &str =
    "click clicked clickthrough conversion converted impression install view win won";
/// A sum means nothing if the name has one of these anywhere, as `avg_cost` does.
const NOT_ADDITIVE: &str = "average avg mean median max maximum min minimum highest lowest \
    p50 p90 p95 p99 per rate ratio pct percent percentage budget balance cumulative lifetime \
    remaining limit unique";
/// These are rates or settings only as the main word: `cpm_and_cpc_revenue` is revenue.
const RATES: &str = "cpa cpc cpi cpl cpm cpv ecpa ecpc ecpm rpm vcpm ctr cvr roas roi share \
    frequency reach score position floor bidfloor";
/// A table with a column of these has totals in each row, rather than one event.
const REPORTED: &str = "clicks impr impressions imps";
/// What reports are most often split by.
const MAIN_DIMENSIONS: &str = "ad advertiser campaign country creative domain event group item publisher set site source unit";
const DIMENSIONS: &str = "account action advertiser backend browser bucket campaign category \
    channel country domain event exchange format host method operation os placement platform \
    publisher region seat site source status type";
const PEOPLE: &str = "user userid uid device deviceid ifa idfa gaid visitor cookie";
const PRIVATE: &str = "addr email forwarded ip ipv6 key lat lon password phone query referer \
    referrer request secret sig signature token ua uri url username agent useragent";
const TIMES: &str = "ts timestamp time datetime at date dt day hour epoch created when";
/// These date something other than the event, such as its campaign or the export itself.
const OTHER_TIMES: &str = "birth birthday dob end ends expires expiry install signup start stop \
    updated modified etl export exported extracted generated import imported ingest ingested \
    ingestion inserted load loaded processed sync synced";

/// What a column is for, going by its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Id,
    Currency,
    Money,
    Quantity,
    /// One kind of event, such as `click`. It may hold a count or an id.
    Event,
    /// An average, an extreme, a rate or a setting, whose sum would mean nothing.
    NotAdditive,
    Other,
}

/// The lower-case words of the last member of a path: `bidPrice` has `bid` and `price`.
pub struct Words {
    all: Vec<String>,
    /// The word that says what the column holds: `spent` in `Amount spent (USD)`.
    main: String,
    /// Whether the name has a sign of division, as `Cost / conv.` and `Impr. (Top) %` do.
    is_quotient: bool,
}

impl Words {
    pub fn of(steps: &[Step]) -> Self {
        let (mut spaced, mut follows_lower) = (String::new(), false);
        for letter in members(steps).next_back().unwrap_or_default().chars() {
            if follows_lower && letter.is_uppercase() {
                spaced.push(' ');
            }
            follows_lower = letter.is_lowercase();
            spaced.extend(letter.to_lowercase());
        }
        Self {
            all: words(&spaced).map(str::to_owned).collect(),
            main: main_word(&spaced).into(),
            is_quotient: spaced.contains(['/', '%']),
        }
    }

    pub fn role(&self) -> Role {
        let main = &self.main[..];
        let is_id = main.ends_with("id") && !is_in("bid paid valid invalid grid android", main);
        let is_currency_code = self.has("currency") && is_in("code id name", main);
        if is_currency_code || is_in("cur currency bidfloorcur devise währungscode", main) {
            Role::Currency
        } else if is_id || is_in("ids ifa idfa zip postcode phone", main) {
            Role::Id
        } else if is_in(RATES, main) || main.ends_with("floor") {
            Role::NotAdditive
        } else if is_in("name type status", main) {
            Role::Other
        } else if self.is_quotient || self.has(NOT_ADDITIVE) {
            Role::NotAdditive
        } else if is_money(main) || (main == "value" && self.has(VALUED)) {
            // The price in `target_cpa_amount` or `floor_price` was never paid.
            let is_setting = is_in("amount price", main) && (self.has(RATES) || self.has("target"));
            if is_setting { Role::NotAdditive } else { Role::Money }
        } else if is_in(QUANTITIES, main) {
            Role::Quantity
        } else if is_in(EVENTS, main) {
            Role::Event
        } else {
            Role::Other
        }
    }

    /// Whether it is a bid, which in a report is a setting and in a log is an event's own.
    pub fn is_bid(&self) -> bool {
        self.has("bid") && is_in("bid amount price", &self.main)
    }

    /// Whether it counts impressions or clicks, as every ad platform's report does.
    pub fn is_reported(&self) -> bool {
        is_in(REPORTED, &self.main)
    }

    /// Whether it names a campaign, a site or the like, and not something about one.
    pub fn is_main_dimension(&self) -> bool {
        let named = self.all.iter().rfind(|word| !is_in("name id code", word));
        named.is_some_and(|word| is_in(MAIN_DIMENSIONS, word))
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn is_dimension(&self) -> bool {
        self.has(DIMENSIONS)
    }

    /// Whether it names one person or device, as `user_id` does and `device_type` does not.
    pub fn is_person(&self) -> bool {
        self.has(PEOPLE) && self.all.iter().all(|word| is_in(PEOPLE, word) || word == "id")
    }

    /// Whether its values do not belong in reports, however few the sample has.
    pub fn is_private(&self) -> bool {
        self.is_person() || self.has(PRIVATE)
    }

    /// Lower is likelier to be the time of the event.
    pub fn time_rank(&self) -> Option<usize> {
        let is_named = |name: &str| {
            self.all.iter().any(|word| word == name || (name.len() > 3 && word.ends_with(name)))
        };
        TIMES.split(' ').position(is_named)
    }

    pub fn is_time_of_something_else(&self) -> bool {
        // A report's row is dated by the start of its period, which Meta calls `date_start`.
        let is_period = self.has("interval period report window") || self.all == ["date", "start"];
        self.has(OTHER_TIMES) && !(is_period && self.has("start"))
    }

    /// Whether it has any of the words in a list that spaces part.
    pub fn has(&self, list: &str) -> bool {
        self.all.iter().any(|word| is_in(list, word))
    }
}

/// The last word of a name, less what only gives a unit or a scope: all from a bracket or `in` on,
/// numbers, qualifiers, and the `adv currency` of `revenue_adv_currency`.
fn main_word(name: &str) -> &str {
    let unbracketed = name.split(['(', '[']).find(|part| words(part).next().is_some());
    let mut words: Vec<_> = words(unbracketed.unwrap_or_default()).collect();
    if let Some(at) = words.iter().skip(1).position(|word| *word == "in")
        && (is_money(words[at]) || words[at] == "value")
    {
        words.truncate(at + 1);
    }
    if let [.., money, _, "currency"] = words[..]
        && is_money(money)
        && !words.contains(&"amount")
    {
        return money;
    }
    let is_qualifier = |word: &str| is_in(QUALIFIERS, word) || word.starts_with(char::is_numeric);
    words.into_iter().rfind(|word| !is_qualifier(word)).unwrap_or_default()
}

fn is_money(word: &str) -> bool {
    is_in(MONEY, word) || MONEY_ENDINGS.split(' ').any(|end| word.ends_with(end))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn members(steps: &[Step]) -> impl DoubleEndedIterator<Item = &str> {
    steps.iter().filter_map(|step| match step {
        Step::Member(name) => Some(name.as_str()),
        Step::Index(_) | Step::Each => None,
    })
}

/// Letters, digits and `_`, from the last two members: `site.domain` gives `site_domain`.
pub fn field_name(steps: &[Step]) -> String {
    let members: Vec<_> = members(steps).collect();
    let last = members[members.len().saturating_sub(2)..].join("_");
    let name = words(&last).collect::<Vec<_>>().join("_");
    if name.is_empty() { "field".into() } else { name.chars().take(NAME_CHARS_MAX).collect() }
}

/// `name`, numbered if it is taken. Case does not tell names apart, since databases ignore it.
pub fn unused<'a>(name: &str, taken: impl Iterator<Item = &'a str>) -> String {
    let taken: Vec<_> = taken.map(str::to_lowercase).collect();
    let (mut free, mut number) = (name.to_owned(), 1);
    while taken.contains(&free.to_lowercase()) {
        number += 1;
        free = format!("{name}_{number}");
    }
    free
}
