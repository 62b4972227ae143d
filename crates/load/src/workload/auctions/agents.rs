//! The user agents of generated auctions: a few, or as many as are asked for.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use fastrand::Rng;

use crate::workload::zipf::Zipf;

/// An operating system, and the text of a `User-Agent` header.
type Agent = (&'static str, String);

/// One auction in so many takes the next agent in turn, so that even the rarest ones occur.
const AUCTIONS_PER_TURN: usize = 10;
const BLINK: &str = "AppleWebKit/537.36 (KHTML, like Gecko)";
const WEBKIT: &str = "AppleWebKit/605.1.15 (KHTML, like Gecko)";
const WINDOWS: &str = "Windows NT 10.0; Win64; x64";
const MAC: &str = "Macintosh; Intel Mac OS X 10_15_7";
const APPS: [&str; 6] = ["Solitaire", "Forecast", "WordTiles", "Headlines", "Recipes", "Scores"];

pub enum Agents {
    /// Each browser, with its versions. The versions are equally popular.
    Few(Zipf<Vec<Agent>>),
    Varied {
        agents: Zipf<Agent>,
        drawn: usize,
    },
}

impl Agents {
    pub fn few() -> Agents {
        let versions = |os, text: fn(u32) -> String| (110..=130).map(|n| (os, text(n))).collect();
        Agents::Few(Zipf::new(vec![
            versions("Android", |n| {
                format!(
                    "Mozilla/5.0 (Linux; Android 14; K) {BLINK} Chrome/{n}.0.0.0 \
                     Mobile Safari/537.36"
                )
            }),
            versions("iOS", |n| {
                format!(
                    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) {WEBKIT} Mobile/15E{n}"
                )
            }),
            versions("Windows", |n| {
                format!("Mozilla/5.0 ({WINDOWS}; rv:{n}.0) Gecko/20100101 Firefox/128.0")
            }),
        ]))
    }

    pub fn varied(count: NonZeroUsize, rng: &mut Rng) -> Agents {
        let (mut seen, mut agents) = (HashSet::new(), Vec::new());
        while agents.len() < count.get() {
            let agent = match rng.u8(..100) {
                0..45 => ("Android", android(rng)),
                45..72 => ("iOS", ios(rng)),
                72..94 => desktop(rng),
                94..97 => television(rng),
                _ => ("Linux", bot(rng)),
            };
            if seen.insert(agent.1.clone()) {
                agents.push(agent);
            }
        }
        Agents::Varied { agents: Zipf::new(agents), drawn: 0 }
    }

    pub fn draw(&mut self, rng: &mut Rng) -> Agent {
        match self {
            Agents::Few(browsers) => {
                let versions = browsers.draw(rng);
                pick(rng, versions)
            }
            Agents::Varied { agents, drawn } => {
                *drawn += 1;
                if !drawn.is_multiple_of(AUCTIONS_PER_TURN) {
                    return agents.draw(rng).clone();
                }
                let all = agents.values();
                all[*drawn / AUCTIONS_PER_TURN % all.len()].clone()
            }
        }
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn chrome_version(rng: &mut Rng) -> String {
    let major = rng.u32(100..132);
    format!("{major}.0.{}.{}", 4896 + (major - 100) * 61, rng.u32(40..220))
}

fn app_version(rng: &mut Rng) -> String {
    format!("{}.0.0.{}.{}", rng.u32(300..480), rng.u32(10..60), rng.u32(60..120))
}

fn android(rng: &mut Rng) -> String {
    let model = match rng.u8(..6) {
        0 | 1 => format!("SM-{}{}B", pick(rng, &["A", "G", "M", "S"]), rng.u32(100..999)),
        2 => format!("Pixel {}{}", rng.u32(4..10), pick(rng, &["", "a", " Pro"])),
        3 => format!("Redmi Note {}", rng.u32(8..14)),
        4 => format!("CPH{}", rng.u32(1900..2600)),
        _ => format!("moto g({})", rng.u32(1..10) * 10),
    };
    let device = format!("Android {}; {model}", rng.u32(9..16));
    let build = format!("Build/TP1A.2{}0624.0{}", rng.u32(1..5), rng.u32(10..30));
    let chrome = format!("Chrome/{} Mobile Safari/537.36", chrome_version(rng));
    let web_view =
        format!("Mozilla/5.0 (Linux; {device} {build}; wv) {BLINK} Version/4.0 {chrome}");
    match rng.u8(..10) {
        0..3 => format!("Mozilla/5.0 (Linux; {device}) {BLINK} {chrome}"),
        3 => {
            let major = rng.u32(18..28);
            format!("Mozilla/5.0 (Linux; {device}) {BLINK} SamsungBrowser/{major}.0 {chrome}")
        }
        4..8 => web_view,
        8 => format!("{web_view} [FB_IAB/FB4A;FBAV/{};]", app_version(rng)),
        _ => format!("Dalvik/2.1.0 (Linux; U; {device} {build})"),
    }
}

fn ios(rng: &mut Rng) -> String {
    let (major, minor, patch) = (rng.u32(14..19), rng.u32(..8), rng.u32(1..4));
    let device = pick(rng, &["iPhone; CPU iPhone", "iPhone; CPU iPhone", "iPad; CPU"]);
    let start = format!("Mozilla/5.0 ({device} OS {major}_{minor}_{patch} like Mac OS X) {WEBKIT}");
    match rng.u8(..6) {
        0 | 1 => format!("{start} Version/{major}.{minor} Mobile/15E148 Safari/604.1"),
        2 => format!("{start} Mobile/15E148"),
        3 => format!("{start} CriOS/{} Mobile/15E148 Safari/604.1", chrome_version(rng)),
        4 => format!(
            "{start} Mobile/15E148 Instagram {} (iPhone{},2; iOS {major}_{minor}_{patch}; en_US)",
            app_version(rng),
            rng.u32(11..17)
        ),
        _ => format!(
            "{}/{} CFNetwork/{}.0.4 Darwin/{}.{minor}.0",
            pick(rng, &APPS),
            rng.u32(1..900),
            rng.u32(1300..1500),
            major + 6
        ),
    }
}

fn desktop(rng: &mut Rng) -> Agent {
    let systems = [("Windows", WINDOWS), ("macOS", MAC), ("Linux", "X11; Linux x86_64")];
    let (os, platform) = systems[pick(rng, &[0, 0, 0, 1, 1, 2])];
    let (version, major) = (chrome_version(rng), rng.u32(90..134));
    let chrome = format!("Mozilla/5.0 ({platform}) {BLINK} Chrome/{version} Safari/537.36");
    let text = match rng.u8(..8) {
        0..4 => chrome,
        4 | 5 => format!("{chrome} Edg/{version}"),
        6 => format!("{chrome} OPR/{major}.0.0.0"),
        _ => format!("Mozilla/5.0 ({platform}; rv:{major}.0) Gecko/20100101 Firefox/{major}.0"),
    };
    (os, text)
}

fn television(rng: &mut Rng) -> Agent {
    let (major, version) = (rng.u32(4..15), chrome_version(rng));
    if rng.bool() {
        return ("Roku", format!("Roku/DVP-{major}.0 ({major}.0.0.{})", rng.u32(4000..4300)));
    }
    let platform = format!("SMART-TV; LINUX; Tizen {major}.0");
    ("Tizen", format!("Mozilla/5.0 ({platform}) {BLINK} {version}/{major}.0 TV Safari/537.36"))
}

fn bot(rng: &mut Rng) -> String {
    let version = chrome_version(rng);
    let crawler = |name| {
        format!(
            "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; {name}; \
             +https://crawler.example/about) Chrome/{version} Safari/537.36"
        )
    };
    match rng.u8(..5) {
        0 => crawler("Googlebot/2.1"),
        1 => crawler("bingbot/2.0"),
        2 => crawler("YandexBot/3.0"),
        3 => format!("python-requests/2.{}.{}", rng.u32(18..33), rng.u32(..4)),
        _ => format!(
            "Mozilla/5.0 (X11; Linux x86_64) {BLINK} HeadlessChrome/{version} Safari/537.36"
        ),
    }
}
