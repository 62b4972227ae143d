//! What a member's name says of its values, and the name that its field gets.

use bidtally_plan::Step;

const NAME_CHARS_MAX: usize = 48;
const MONEY: &str = "amount bid budget cpa cpc cpi cpm ecpm fee payout profit spent";
/// These also end compounds, such as `bidfloor`.
const MONEY_ENDINGS: &str = "cost floor price revenue spend";
const UNITS: &str = "usd eur gbp jpy cny micros cents net gross total";
const QUANTITIES: &str =
    "bids bytes clicks conversions count impressions imps installs quantity requests views wins";
const DIMENSIONS: &str = "account action advertiser browser campaign category channel country \
    domain event exchange format os placement platform publisher region seat site source status \
    type";
const PEOPLE: &str = "user userid uid device deviceid ifa idfa gaid visitor cookie";
const PRIVATE: &str =
    "email ip ipv6 key lat lon password phone referer referrer secret token ua url agent useragent";
const TIMES: &str = "ts timestamp time datetime at date dt day hour epoch created when";
const OTHER_TIMES: &str = "birth birthday dob end expires expiry install signup start updated";

/// What a column is for, going by its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Id,
    Currency,
    Money,
    Quantity,
    Other,
}

/// The lower-case words of the last member of a path: `bidPrice` has `bid` and `price`.
pub struct Words(Vec<String>);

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
        Self(words(&spaced).map(str::to_owned).collect())
    }

    pub fn role(&self) -> Role {
        let last = self.0.iter().rfind(|word| !is_in(UNITS, word)).map_or("", String::as_str);
        let is_id = last.ends_with("id") && !is_in("bid paid valid invalid grid android", last);
        if is_id || is_in("ids ifa idfa zip postcode phone", last) {
            Role::Id
        } else if is_in("cur currency bidfloorcur", last) {
            Role::Currency
        } else if is_in(MONEY, last) || MONEY_ENDINGS.split(' ').any(|end| last.ends_with(end)) {
            Role::Money
        } else if is_in(QUANTITIES, last) {
            Role::Quantity
        } else {
            Role::Other
        }
    }

    pub fn is_dimension(&self) -> bool {
        self.has(DIMENSIONS)
    }

    /// Whether it names one person or device, as `user_id` does and `device_type` does not.
    pub fn is_person(&self) -> bool {
        self.has(PEOPLE) && self.0.iter().all(|word| is_in(PEOPLE, word) || word == "id")
    }

    /// Whether its values do not belong in reports, however few the sample has.
    pub fn is_private(&self) -> bool {
        self.is_person() || self.has(PRIVATE)
    }

    /// Lower is likelier to be the time of the event.
    pub fn time_rank(&self) -> Option<usize> {
        let is_named = |name: &str| {
            self.0.iter().any(|word| word == name || (name.len() > 3 && word.ends_with(name)))
        };
        TIMES.split(' ').position(is_named)
    }

    pub fn is_time_of_something_else(&self) -> bool {
        self.has(OTHER_TIMES)
    }

    fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_in(list, word))
    }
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
