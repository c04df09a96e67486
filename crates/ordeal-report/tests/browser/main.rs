//! The reports as a browser parses and shows them. These need `chromium`, and never skip.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod chromium;
#[path = "../support/mod.rs"]
mod support;

use chromium::Tab;
use ordeal_report::{html, junit};
use serde_json::json;
use support::{HOSTILE, shop, shop_with};

/// The lowest WCAG contrast between any text and what lies behind it.
const LEAST_CONTRAST: &str = "(() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const linear = it => it <= 10 ? it / 3294 : (it / 269 + 0.0521) ** 2.4;
    const light = colour => [0.2126, 0.7152, 0.0722].reduce((sum, weight, at) => sum + weight * linear(channels(colour)[at]), 0.05);
    const behind = it => (colour => channels(colour)[3] === 0 ? behind(it.parentElement) : colour)(getComputedStyle(it).backgroundColor);
    const ink = it => getComputedStyle(it)[it instanceof SVGElement ? 'fill' : 'color'];
    const texts = [...document.querySelectorAll('body *')].filter(it => [...it.childNodes].some(node => node.nodeType == 3));
    return Math.min(...texts.map(it => light(ink(it)) / light(behind(it))).map(ratio => Math.max(ratio, 1 / ratio)));
})()";

#[test]
fn hostile_text_stays_text_and_nothing_is_fetched() {
    let shape = "[...new Set([...document.querySelectorAll('*')].map(it => it.tagName + it.getAttributeNames()))].sort().join(' ')";
    let mut tab = Tab::open(&html(&shop_with("harmless")));
    let harmless = tab.eval(shape);
    let hostile = shop_with(HOSTILE);
    tab.load(&html(&hostile));
    assert_eq!(tab.eval(shape), harmless);
    assert!(
        tab.eval("document.body.textContent.split('<script>alert(1)</script>').length").as_u64() > Some(100)
    );
    let count = |method: &str| tab.events.iter().filter(|event| event["method"] == method).count();
    assert_eq!([count("Network.requestWillBeSent"), count("Log.entryAdded")], [1, 0], "{:#?}", tab.events);

    let xml = json!(junit(&hostile));
    let tags = format!(
        "[...new Set([...new DOMParser().parseFromString({xml}, 'text/xml').querySelectorAll('*')].map(it => it.tagName))].sort()"
    );
    assert_eq!(tab.eval(&tags), json!(["failure", "skipped", "testcase", "testsuite", "testsuites"]));
}

#[test]
fn a_keyboard_reaches_everything_and_opens_the_trials_of_a_cell() {
    let mut tab = Tab::open(&html(&shop()));
    let stops = "window.stops = new Set([...document.querySelectorAll('a, summary, .scroll')].filter(it => it.checkVisibility())); stops.size";
    for _ in 0..tab.eval(stops).as_u64().unwrap() {
        tab.press("Tab", 9);
        let is_marked =
            "stops.delete(document.activeElement) && getComputedStyle(document.activeElement).outlineStyle";
        assert_eq!(tab.eval(is_marked), "solid");
    }
    assert_eq!(tab.eval("stops.size"), 0);
    let dangling = "[...document.links].filter(it => !document.querySelector(it.hash)).length";
    assert_eq!(tab.eval(dangling), 0);

    let shown =
        "[...document.querySelectorAll('.panel')].filter(it => it.checkVisibility()).map(it => it.innerText)";
    assert_eq!(tab.eval(shown), json!([]));
    tab.eval("window.moved = new Promise(done => onhashchange = () => done()); document.querySelector('.matrix a:has(.fail)').focus()");
    tab.press("Enter", 13);
    tab.eval("moved");
    let panels = tab.eval(shown);
    let [panel] = &panels.as_array().unwrap()[..] else { panic!("{panels}") };
    for part in ["lose_reply at place_order", "Trial 7", "charged_once broke"] {
        assert!(panel.as_str().unwrap().contains(part), "{panel}");
    }
    tab.press("Tab", 9);
    assert_eq!(tab.eval("document.activeElement.matches(':target summary')"), true);
}

#[test]
fn it_is_legible_in_light_and_dark_on_a_phone_and_without_colour() {
    let mut tab = Tab::open(&html(&shop_with("")));
    let backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        tab.call("Emulation.setEmulatedMedia", features);
        let contrast = tab.eval(LEAST_CONTRAST);
        assert!(contrast.as_f64() >= Some(4.5), "{scheme}: {contrast}");
        tab.eval("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    let silent = "[...document.querySelectorAll('.pass, .fail, .open, .partial, .none, .fault, .broke')]
        .filter(it => !/PASS|FAIL|FINDING|UNCONFIRMED|EXERCISED|SURVIVED|weak|FAULT|BROKEN|✕/.test(it.textContent))
        .map(it => it.outerHTML)";
    assert_eq!(tab.eval(silent), json!([]));

    let phone = json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    tab.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(tab.eval("document.documentElement.scrollWidth <= innerWidth"), true);
}
