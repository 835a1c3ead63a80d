//! The web page and the report. The page only renders the API's answers.
//!
//! Its files, under `page/`, are served as they are written: there is no build step.

mod report;

pub use report::{is_report, report};

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),+] };
}

/// The name and text of each file of the page.
const FILES: &[(&str, &str)] = files![
    "ask.js",
    "axis.js",
    "charts.css",
    "cures.js",
    "dom.js",
    "events.js",
    "format.js",
    "frame.js",
    "groups.js",
    "icon.svg",
    "index.html",
    "layout.css",
    "live.js",
    "main.js",
    "marks.js",
    "overview.js",
    "panel.js",
    "placement.js",
    "plot.js",
    "pool.js",
    "probe.js",
    "round.js",
    "route.js",
    "scope.js",
    "sql.js",
    "subject.js",
    "table.js",
    "theme.css",
    "usage.js",
    "what-if.js",
];

/// The content type and bytes of the page's file at `path`.
pub fn asset(path: &str) -> Option<(&'static str, &'static [u8])> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some((kind, file(name)?.as_bytes()))
}

fn file(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}
