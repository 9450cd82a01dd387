//! `kubectl ipam report`, in a real Chromium.

use anyhow::{Result, ensure};
use cadastre_testkit::{
    browser::{Browser, keys},
    eventually,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{a_quiet_second, ipam, start};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    the_report_shows_the_plan_and_works_by_keyboard,
}

const HOSTILE: &str = "</script><img src=x onerror=document.title='run'> & <b>team</b>";

/// The lowest contrast between the page's texts and what lies behind them, as WCAG measures that.
const LOWEST_CONTRAST: &str = r"{
    const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, place) => sum + part * [0.2126, 0.7152, 0.0722][place], 0.05);
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour.endsWith(', 0)') ? behind(element.parentElement) : colour;
    };
    const texts = [...document.body.querySelectorAll('*')].filter((it) => it.checkVisibility() && it.firstChild?.nodeType === 3);
    const ratios = texts.map((it) => light(getComputedStyle(it).color) / light(behind(it)));
    return [light(behind(document.body)), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
}";

async fn populate(scene: &Scene) -> Result<()> {
    let ipam = ipam(scene);
    // A trend needs a minute, and this makes the history begin that much earlier.
    let since = (Timestamp::now() - SignedDuration::from_secs(70)).as_second();
    scene.patch("IPHistoryPage", "head", &json!({"spec": {"contents": {"since": since}}})).await?;
    scene.create(&namespace("shop")).await?;
    let nodes =
        node_pool("nodes", "10.244.0.0/16", 24).spec(json!({"ipv6": {"cidrs": ["fd00:244::/40"], "blockSize": 64}}));
    scene.add_pool(&nodes).await?;
    let small = json!({"description": HOSTILE, "releasePolicy": "Never", "quota": {"perNamespace": 5}});
    scene.add_pool(&service_pool("small", "10.96.1.0/28").spec(small)).await?;
    scene.create(&node_at("worker", "10.8.3.5")).await?;
    for (name, address) in [("shop/web", "10.96.1.1"), ("shop/old", "10.96.1.2"), ("db", "10.96.1.3")] {
        scene.create(&service_at(name, address)).await?;
    }
    scene.create(&reservation("10.96.1.4", None).spec(json!({"note": HOSTILE}))).await?;
    scene.create(&node_with_blocks("gone", &["10.244.9.0/24"])).await?;
    scene.create(&service("thief").spec(json!({"clusterIP": "None", "externalIPs": ["10.96.1.1"]}))).await?;
    a_quiet_second().await?;
    scene.delete("Service", "shop/old").await?;
    scene.delete("Node", "gone").await?;
    scene.until_held("10.96.1.2").await?;
    ipam.done("history node/gone", &["10.244.9.0/24"]).await?;
    ipam.done("describe small", &["Forecast: IPv4: full on 20"]).await.map(drop)
}

async fn focused(browser: &Browser) -> Result<String> {
    Ok(text(&browser.evaluate("document.activeElement.ariaLabel").await?).to_owned())
}

async fn tab_to(browser: &Browser, label: &str) -> Result<()> {
    for _ in 0..100 {
        browser.press(keys::TAB).await?;
        if focused(browser).await?.starts_with(label) {
            return Ok(());
        }
    }
    anyhow::bail!("Tab does not reach {label}")
}

async fn marks(browser: &Browser) -> Result<Value> {
    let cells = "[...document.querySelectorAll('[aria-label=\"The map of small\"] [role=gridcell]')]";
    browser.evaluate(&format!("{cells}.slice(1, 6).map((cell) => cell.className + ':' + cell.textContent)")).await
}

async fn the_report_shows_the_plan_and_works_by_keyboard() -> Result<()> {
    let scene = start(1, json!({})).await?;
    populate(&scene).await?;
    let file = scene.dir().join("plan.html");
    ipam(&scene).done(&format!("report -f {}", file.display()), &["Wrote"]).await?;
    let browser = Browser::start(&scene).await?;
    browser.open(&file).await?;

    browser
        .until_shown("#plan", &["10.0.0.0/8", "ServiceIPPool small", "fd00:244::/40", "10.8.3.0/24", "Not planned"])
        .await?;
    browser.until_shown("#pools", &[HOSTILE, "4 of 16 addresses"]).await?;
    browser.until_shown("#free", &["16,777,215 blocks of /64", "10.96.1.5-10.96.1.15", "full on 20"]).await?;
    browser.until_shown("#namespaces", &["shop/", "2 of its quota of 5"]).await?;
    browser.until_shown("#findings", &["error", "service/default/thief"]).await?;
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length").await?, 0);

    // States and tenants differ by more than their colour.
    tab_to(&browser, "10.96.1.1 is in use").await?;
    assert_eq!(
        marks(&browser).await?,
        json!(["cell in-use:", "cell held:H", "cell in-use:", "cell reserved:R", "cell free:"])
    );
    browser.evaluate("document.querySelector('[value=state]').focus()").await?;
    browser.press(keys::RIGHT).await?;
    assert_eq!(
        marks(&browser).await?,
        json!(["cell tenant-0:A", "cell tenant-0:A", "cell tenant-1:B", "cell other:", "cell free:"])
    );

    // The IPv6 pool is too large for one grid.
    tab_to(&browser, "fd00:244::/48: 1 nodes, 65,535 blocks free").await?;
    browser.press(keys::ENTER).await?;
    assert_says(&focused(&browser).await?, &["fd00:244::/64 is in use by node/worker"]);
    browser.press(keys::RIGHT).await?;
    assert_eq!(focused(&browser).await?, "fd00:244:0:1::/64 is free");
    browser.press(keys::ESCAPE).await?;
    assert_says(&focused(&browser).await?, &["fd00:244::/48"]);

    for (query, words) in [
        ("10.244.9.77", &["Free, in nodes", "node/gone", "has the history from"][..]),
        ("shop/old", &["10.96.1.2", "held", "in-use", "admin"]),
        ("10.96.1.4", &["reserved", HOSTILE]),
        ("fd00:0244::5", &["node/worker"]),
    ] {
        browser.evaluate("document.activeElement.blur()").await?;
        browser.press(&format!("/{query}{}", keys::ENTER)).await?;
        browser.until_shown("#results", words).await?;
    }

    for (scheme, is_light) in [("light", true), ("dark", false)] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.command("Emulation.setEmulatedMedia", features).await?;
        eventually(&format!("the page is {scheme} and can be read"), async || {
            let [lightness, contrast]: [f64; 2] =
                serde_json::from_value(browser.evaluate(&format!("(() => {LOWEST_CONTRAST})()")).await?)?;
            ensure!((lightness > 0.5) == is_light && contrast >= 4.5, "lightness {lightness}, contrast {contrast}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length").await?, 0);
    assert_eq!(browser.console().await?, Vec::<Value>::new());
    Ok(())
}
