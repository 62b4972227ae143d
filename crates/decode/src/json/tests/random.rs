//! Random paths, and random JSON that those paths often reach.

use bidtally_plan::Plan;
use fastrand::Rng;

use crate::tests::{mutate, pick, plan};

/// Each name as a path step, and two of its spellings in JSON.
const NAMES: [(&str, [&str; 2]); 6] = [
    (r#"["a"]"#, ["a", "\\u0061"]),
    (r#"["b"]"#, ["b", "b"]),
    (r#"["ab"]"#, ["ab", "a\\u0062"]),
    (r#"["é/\""]"#, ["é/\\\"", "\\u00E9\\/\\u0022"]),
    (r#"["fills_all_32_bytes_of_a_step"]"#, ["fills_all_32_bytes_of_a_step"; 2]),
    (r#"["a_name_too_long_to_fit_in_any_step"]"#, ["a_name_too_long_to_fit_in_any_step"; 2]),
];
const TYPES: [&str; 9] =
    ["uint", "uint", "int", "int", "decimal", "string", "string", "bool", "time"];
const ODD_SCALARS: [&str; 18] = [
    "null",
    "true",
    "false",
    "-0",
    "-7",
    "12.0",
    "1.25e2",
    "1E-2",
    "1e400",
    "0.0000000025",
    "18446744073709551616",
    "-9223372036854775808",
    "1767614400",
    r#""12""#,
    r#""\u0031""#,
    r#""true""#,
    r#""2026-01-05T12:00:00Z""#,
    r#""""#,
];
const STRING_PIECES: [&str; 14] = [
    "x",
    "é😀",
    "a run that is longer than one vector",
    "\\\"",
    "\\\\",
    "\\b\\f\\n\\r\\t\\/",
    "\\u00e9",
    "\\ud83d\\ude00",
    "\\ud83d",
    "\\ude00",
    "\\u0000",
    "}",
    "],{",
    "\x7f",
];
const DAMAGE: [&[u8]; 20] = [
    b"",
    b"",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\"",
    b"\\",
    b"\n",
    b"\n{",
    b"}\n{",
    b"0",
    b".",
    b"e",
    b"-",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
];

pub fn paths(rng: &mut Rng) -> Plan {
    let names = &NAMES[..pick(rng, &[1, 2, 3, 6])];
    let mut config = String::new();
    for field in 0..rng.usize(1..7) {
        let mut path = pick(rng, names).0.to_owned();
        for _ in 0..rng.usize(..4) {
            let member = pick(rng, names).0;
            path += pick(rng, &[member, member, member, "[]", "[]", "[0]", "[1]"]);
        }
        let (ty, on_error) = (pick(rng, &TYPES), pick(rng, &["null", "null", "reject"]));
        config +=
            &format!("f{field} = {{ type = '{ty}', path = '{path}', on_error = '{on_error}' }}\n");
    }
    plan("", &format!("{config}[server]\nmax_depth = {}", pick(rng, &[3, 128, 128, 128])))
}

/// Records of a few layouts, in runs, so that learned steps both fit and fail.
pub fn body(rng: &mut Rng) -> Vec<u8> {
    let layouts = [rng.u64(..), rng.u64(..), rng.u64(..)];
    let mut layout = layouts[0];
    let mut records = Vec::new();
    for _ in 0..rng.usize(1..12) {
        if rng.u8(..3) == 0 {
            layout = pick(rng, &layouts);
        }
        let mut shape = Rng::with_seed(layout);
        let spaces = pick(&mut shape, &[&[""][..], &[""], &["", " "], &["", "\n", "\r\n  ", "\t"]]);
        let mut writer = Writer { shape, values: rng.fork(), spaces, text: String::new() };
        writer.object(0);
        records.push(writer.text);
    }
    let text = match rng.u8(..3) {
        0 => format!("[{}]", records.join(pick(rng, &[",", ",\n", " ,\n  "]))),
        _ => records.join(pick(rng, &["\n", "\n", "\r\n", "", " ", "\n\n"])),
    };
    text.into_bytes()
}

pub fn damage(rng: &mut Rng, body: &mut Vec<u8>) {
    mutate(rng, body, &DAMAGE);
    // Damage at the very start could pass for UTF-16.
    body.splice(0..0, *b"  ");
}

struct Writer {
    /// Decides names, nesting and spacing.
    shape: Rng,
    values: Rng,
    spaces: &'static [&'static str],
    text: String,
}

impl Writer {
    fn token(&mut self, token: &str) {
        self.text += token;
        self.text += pick(&mut self.shape, self.spaces);
    }

    fn object(&mut self, depth: usize) {
        self.token("{");
        let is_wide = depth == 0 && self.shape.u8(..20) == 0;
        for index in 0..if is_wide { 40 } else { self.shape.usize(..5) } {
            if index > 0 {
                self.token(",");
            }
            let known = pick(&mut self.shape, &[1, 2, 3, 6]);
            let [plain, escaped] = pick(&mut self.shape, &NAMES[..known]).1;
            let name = pick(&mut self.shape, &[plain, plain, plain, plain, escaped, "other"]);
            self.token(&format!("\"{name}\""));
            self.token(":");
            self.value(depth + 1 + usize::from(is_wide));
        }
        self.text += "}";
    }

    fn value(&mut self, depth: usize) {
        match self.shape.usize(..4 + depth) {
            0 | 1 if depth < 4 => self.object(depth),
            2 if depth < 4 => {
                self.token("[");
                for index in 0..self.shape.usize(..4) {
                    if index > 0 {
                        self.token(",");
                    }
                    self.value(depth + 1);
                }
                self.text += "]";
            }
            _ => self.text += &scalar(&mut self.values),
        }
        self.token("");
    }
}

pub fn scalar(rng: &mut Rng) -> String {
    match rng.u8(..6) {
        0 => pick(rng, &ODD_SCALARS).to_owned(),
        1 => {
            let pieces: String = (0..rng.usize(1..4)).map(|_| pick(rng, &STRING_PIECES)).collect();
            format!("\"{pieces}\"")
        }
        _ => (rng.u64(..) >> rng.u32(..64)).to_string(),
    }
}
