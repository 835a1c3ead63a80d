//! The page as one file, with its answers inside.

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::{FILES, file};

/// Stands before and after the tags of `index.html` that load other files.
const ASSETS: &str = "<!-- assets -->";

/// What may not stand as it is in a `data:` URL within an attribute.
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'"').add(b'&');

/// A page that needs no server and can reach none. `contents` is what `page/answers.d.ts` calls a
/// `Report`.
pub fn report(contents: &Value) -> String {
    let of_kind = |suffix| FILES.iter().filter(move |(name, _)| name.ends_with(suffix));
    // A module in a `data:` URL has no folder, so it imports the others through a map.
    let modules = of_kind(".js").map(|(name, text)| {
        let text = text.replace(" from './", " from 'page/");
        (format!("page/{name}"), data_url("text/javascript", &text).into())
    });
    let imports = inert(&json!({ "imports": modules.collect::<Map<_, _>>() }));
    let styles = of_kind(".css").map(|(_, text)| text).join("");
    let icon = data_url("image/svg+xml", file("icon.svg").expect("the page has an icon"));
    let ([head, _, tail], contents) = (index(), inert(contents));
    // Made after the names in the answers were, so none of them can hold it.
    let nonce = uuid::Uuid::new_v4().simple();
    format!(
        r#"{head}<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'">
<link rel="icon" href="{icon}">
<style nonce="{nonce}">{styles}</style>
<script type="importmap" nonce="{nonce}">{imports}</script>
<script type="application/json" id="report">{contents}</script>
<script type="module" nonce="{nonce}">import 'page/main.js';</script>{tail}"#
    )
}

/// Whether a file that starts with these bytes is a report.
pub fn is_report(start: &[u8]) -> bool {
    start.starts_with(index()[0].as_bytes())
}

fn index() -> [&'static str; 3] {
    let parts = file("index.html").and_then(|text| text.split(ASSETS).collect_array());
    parts.expect("index.html marks its assets")
}

fn data_url(kind: &str, text: &str) -> String {
    format!("data:{kind},{}", utf8_percent_encode(text, RESERVED))
}

/// JSON that cannot end the element that holds it, or start a comment there.
fn inert(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}
