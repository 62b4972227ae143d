//! Recognises OpenRTB 2 bid requests and responses, alone or inside a log's own records.

mod report;

use bidtally_expr::{Type, parse_uint};
use bidtally_plan::Step;

use super::draft::{Draft, Rollup};
use super::sample::Sample;
use super::types::{Reading, infer};

/// What the specification says of one of its two messages.
struct Message {
    /// The array whose elements are counted.
    each: &'static str,
    /// An element must have one of these.
    marks: &'static [&'static str],
    rollup: &'static str,
    /// Names, types and paths. Those that the sample lacks are left out.
    fields: &'static [(&'static str, Type, &'static str)],
    keys: &'static [&'static str],
    /// Names, functions and fields.
    measures: &'static [(&'static str, &'static str, &'static str)],
}

const REQUEST: Message = Message {
    each: "imp[]",
    marks: &["banner", "video", "audio", "native", "bidfloor", "tagid"],
    rollup: "offers",
    fields: &[
        ("domain", Type::String, "site.domain"),
        ("site_publisher", Type::String, "site.publisher.id"),
        ("bundle", Type::String, "app.bundle"),
        ("app_publisher", Type::String, "app.publisher.id"),
        ("country", Type::String, "device.geo.country"),
        ("device_type", Type::Uint, "device.devicetype"),
        ("os", Type::String, "device.os"),
        ("device", Type::String, "device.ifa"),
        ("tag", Type::String, "imp[].tagid"),
        ("floor", Type::Decimal, "imp[].bidfloor"),
        ("floor_currency", Type::String, "imp[].bidfloorcur"),
    ],
    keys: &["country", "device_type", "floor_currency"],
    measures: &[
        ("avg_floor_cpm", "avg", "floor"),
        ("domains", "approx_count_distinct", "domain"),
        ("apps", "approx_count_distinct", "bundle"),
        ("devices", "approx_count_distinct", "device"),
    ],
};

const RESPONSE: Message = Message {
    each: "seatbid[].bid[]",
    marks: &["price", "impid"],
    rollup: "bids",
    fields: &[
        ("currency", Type::String, "cur"),
        ("seat", Type::String, "seatbid[].seat"),
        ("price", Type::Decimal, "seatbid[].bid[].price"),
        ("campaign", Type::String, "seatbid[].bid[].cid"),
        ("creative", Type::String, "seatbid[].bid[].crid"),
        ("deal", Type::String, "seatbid[].bid[].dealid"),
    ],
    keys: &["seat", "currency"],
    measures: &[
        ("total_cpm", "sum", "price"),
        ("avg_cpm", "avg", "price"),
        ("top_cpm", "max", "price"),
    ],
};

/// `None` if the sample has neither message.
pub fn draft(sample: &Sample) -> Option<Draft<'_>> {
    let [request, response] = [REQUEST, RESPONSE].map(|message| message.find(sample));
    let kind = match (request, response) {
        (Some(_), Some(_)) => "OpenRTB bid requests and responses",
        (Some(_), None) => "OpenRTB bid requests",
        (None, Some(_)) => "OpenRTB bid responses",
        (None, None) => return None,
    };
    let mut draft = Draft::new(sample, kind, "auctions");
    for (message, root) in [(REQUEST, request), (RESPONSE, response)] {
        if let Some(root) = root {
            message.add(&mut draft, sample, root);
        }
    }
    if let Some(request) = request {
        report::add(&mut draft, sample, request, response);
    }
    Some(draft)
}

impl Message {
    /// The path to the message: the shortest, since an `ext` may hold a copy.
    fn find<'a>(&self, sample: &'a Sample) -> Option<&'a [Step]> {
        let endings = self.marks.iter().map(|mark| steps(&[], &format!("{}.{mark}", self.each)));
        let roots = endings.flat_map(|ending| {
            sample.columns.iter().filter_map(move |column| column.steps.strip_suffix(&ending[..]))
        });
        roots.min_by_key(|root| root.len())
    }

    fn add<'a>(&self, draft: &mut Draft<'a>, sample: &'a Sample, root: &[Step]) {
        let mut declared = Vec::new();
        for &(name, ty, path) in self.fields {
            let column = sample.column(&steps(root, path));
            let Some(column) = column.filter(|column| !column.values.is_empty()) else { continue };
            let fits = ty != Type::Uint || column.all(|value| parse_uint(value).is_some());
            let mut reading = Reading::plain(if fits { ty } else { Type::String });
            // A bad price is a reject, and never a quiet NULL.
            reading.null_on_error = ty != Type::Decimal && infer(column).null_on_error;
            reading.remark = match name {
                "currency" | "floor_currency" => Some("NULL means USD"),
                "price" | "floor" => Some("per thousand impressions"),
                _ => None,
            };
            declared.push((name, draft.declare_as(name, column, reading)));
        }
        let field = |wanted: &str| {
            declared.iter().find(|(name, _)| *name == wanted).map(|(_, field)| field.clone())
        };
        let keys = self.keys.iter().filter_map(|key| field(key)).collect();
        let mut rollup =
            Rollup::new(self.rollup.into(), &steps(root, self.each), keys, self.rollup);
        for (name, function, argument) in self.measures {
            if let Some(field) = field(argument) {
                rollup.measure(name, function, &field);
            }
        }
        draft.rollups.push(rollup);
    }
}

/// `root`, and then one of this file's paths.
fn steps(root: &[Step], path: &str) -> Vec<Step> {
    let mut steps = root.to_vec();
    for part in path.split('.') {
        steps.push(Step::Member(part.trim_end_matches(['[', '0', ']']).into()));
        steps.extend(part.ends_with("[0]").then_some(Step::Index(0)));
        steps.extend(part.ends_with("[]").then_some(Step::Each));
    }
    steps
}
