//! The format, the bounds, and what a look-up reads.

use std::{net::Ipv4Addr, sync::atomic::Ordering, time::Duration};

use cadastre_api::IPHistoryPageSpec;
use cadastre_core::{Range, UnixTime};
use cadastre_fuzzing::damaged;
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::{
    Details, Moment, Period, Role, Row, Settings,
    fixture::{FakeShelf, rows, shown},
};

const DAY: UnixTime = 86_400;

fn sizes(max_size: usize) -> Sizes {
    Sizes::of(&Settings { keep: Duration::from_hours(8 * 24), max_size, pods: false })
}

/// A pod that came and went at this time.
fn brief(namespace: &str, number: u32, time: UnixTime) -> Row {
    Row {
        address: std::net::IpAddr::from(Ipv4Addr::from(0x0a00_0000 + number % 4096)).into(),
        holder: format!("pod/{namespace}/p-{number}").into(),
        uid: uuid::Uuid::from_u128(fastrand::Rng::with_seed(number.into()).u128(..)).to_string().into(),
        from: Moment::at(time),
        until: Some(Moment::at(time)),
        ..rows("a use 0-").remove(0)
    }
}

async fn store(shelf: &FakeShelf, rows: Vec<Row>, sizes: Sizes, since: UnixTime) {
    let mut draft = Draft::new(shelf, Head::read(shelf).await.unwrap().unwrap_or_default());
    draft.head.contents.coverage.forget_before(since);
    draft.append(rows, sizes).await.unwrap();
    draft.do_chores(sizes, Vec::new).await.unwrap();
    draft.commit().await.unwrap();
}

async fn all(shelf: &FakeShelf) -> Found {
    look_up(shelf, &Question::EVERYTHING).await.unwrap().unwrap()
}

fn of_every_shape() -> Vec<Row> {
    let mut rows = rows("a use 10-30, b held 30~50-, c reserved 5-60~70, d found 0-");
    let details = Details { pool: "net".into(), by: "Zoë \"\n".into(), workload: "Deployment/web".into() };
    rows[0] = Row { details: details.into(), node: "n".into(), ..brief("shop", 7, 10) };
    rows[1].uid = "=Not-A-UUID".into();
    rows[2] =
        Row { address: "fd00:1::/64".parse().unwrap(), holder: "".into(), role: Role::Unstated, ..rows[2].clone() };
    rows[3].uid = "0A0B0C0D-0000-4000-8000-000000000000".into();
    rows
}

#[test]
fn rows_read_back_as_they_were() {
    let rows = of_every_shape();
    assert_eq!(codec::decode(&codec::encode(&rows.iter().collect::<Vec<_>>())), Ok(rows));
}

proptest! {
    #[test]
    fn mutations_of_a_page_are_read_or_refused(
        page in damaged(Just(codec::unpack::<Value>(&codec::encode(&of_every_shape().iter().collect::<Vec<_>>())).unwrap())),
    ) {
        match codec::decode(&codec::pack(&page)) {
            Ok(rows) => prop_assert_eq!(codec::decode(&codec::encode(&rows.iter().collect::<Vec<_>>())).map(|it| it.len()), Ok(rows.len())),
            Err(problem) => prop_assert!(problem.contains("damaged")),
        }
    }

    #[test]
    fn mutations_of_an_exports_contents_are_refused_or_leave_a_history_that_works(
        contents in harmed(export().contents.unwrap()),
    ) {
        let mut read = Export::default();
        if read.add(&IPHistoryPageSpec { contents: Some(contents), ..export() }).is_ok()
            && let Ok(Some(found)) = read.finish()
        {
            let rows = in_paused_time(async |shelf| {
                import(shelf, found, 100, false).await.unwrap();
                go_on_with(shelf).await.unwrap()
            });
            prop_assert!(rows > of_every_shape().len());
        }
    }

    #[test]
    fn mutations_of_the_heads_contents_are_refused_or_gone_on_with(contents in harmed(contents_of_a_head())) {
        in_paused_time(async |shelf| {
            import(shelf, found(), 100, false).await.unwrap();
            let head = shelf.read(HEAD).await.unwrap().unwrap();
            let spec = IPHistoryPageSpec { contents: Some(contents), ..head.spec };
            shelf.write(HEAD, Some(&head.version), spec).await.unwrap();
            let outcome = go_on_with(shelf).await;
            assert!(!matches!(outcome, Err(Error::Store(_))), "{outcome:?}");
        });
    }
}

fn in_paused_time<T>(test: impl AsyncFnOnce(&FakeShelf) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { test(&FakeShelf::new(0)).await })
}

/// Damaged anywhere, or with one number at the end of its range.
fn harmed(contents: Value) -> impl Strategy<Value = Value> {
    let text = contents.to_string();
    let numbers: Vec<usize> = text.match_indices(':').map(|(place, _)| place + 1).collect();
    let extremes = prop::sample::select(vec![i64::MIN, -1, 0, 1 << 40, i64::MAX]);
    let extreme = (prop::sample::select(numbers), extremes).prop_filter_map("not a number", move |(place, extreme)| {
        let rest = text[place..].trim_start_matches(|c: char| c.is_ascii_digit());
        serde_json::from_str(&format!("{}{extreme}{rest}", &text[..place])).ok()
    });
    prop_oneof![damaged(Just(contents)), extreme]
}

fn found() -> Found {
    let period = vec![Period { from: 20, until: 25 }];
    let coverage = Coverage {
        since: 1,
        through: 90,
        pods_since: Some(40),
        earlier_pods: period.clone(),
        gaps: period,
        cuts: [("shop".into(), 8)].into(),
    };
    Found { coverage, rows: of_every_shape() }
}

fn export() -> IPHistoryPageSpec {
    Export::pages(&found()).remove(0)
}

fn contents_of_a_head() -> Value {
    in_paused_time(async |shelf| {
        import(shelf, found(), 100, false).await.unwrap();
        shelf.read(HEAD).await.unwrap().unwrap().spec.contents.unwrap()
    })
}

/// Does what a replica and a reader do with a stored history, and counts its rows.
async fn go_on_with(shelf: &FakeShelf) -> Result<usize, Error> {
    let mut draft = Draft::new(shelf, Head::read(shelf).await?.unwrap_or_default());
    draft.append(vec![brief("shop", 9, 200)], sizes(1 << 20)).await?;
    draft.do_chores(sizes(1 << 20), Vec::new).await?;
    let Coverage { since, through, .. } = draft.commit().await?.contents.coverage;
    assert!(through.checked_sub(since).is_some_and(|span| span.abs() < 1 << 34), "{since} to {through}");
    let Found { coverage, rows } = look_up(shelf, &Question::EVERYTHING).await?.unwrap();
    crate::answer::doubts_about(&coverage, Period::ALWAYS, Some("shop"));
    Ok(rows.len())
}

#[tokio::test(start_paused = true)]
async fn one_namespaces_churn_pushes_out_only_its_own_oldest_rows() {
    const MAX_SIZE: usize = 128 << 10;
    let shelf = FakeShelf::new(0);
    for batch in 0..100 {
        let noisy = (0..150).map(|number| brief("noisy", batch * 1000 + number, batch.into()));
        store(&shelf, noisy.chain([brief("quiet", batch, batch.into())]).collect(), sizes(MAX_SIZE), 0).await;
        assert!(shelf.bytes() <= MAX_SIZE, "{} after batch {batch}", shelf.bytes());
    }
    let Found { coverage, rows } = all(&shelf).await;
    assert_eq!(coverage.cuts.keys().collect::<Vec<_>>(), ["noisy"]);
    let cut = coverage.cuts["noisy"];
    let count =
        |namespace, after| rows.iter().filter(|row| row.namespace() == namespace && row.period().until > after).count();
    assert_eq!(count("quiet", -1), 100);
    assert!(cut < 90, "it uses the room that it has: {cut}");
    assert_eq!(
        count("noisy", cut),
        150 * usize::try_from(99 - cut).unwrap(),
        "all is there that the cut does not admit to"
    );
}

#[tokio::test(start_paused = true)]
async fn old_rows_leave_the_answers_at_once_and_the_pages_soon() {
    let shelf = FakeShelf::new(0);
    for day in 0..30 {
        let time = UnixTime::from(day) * DAY;
        store(&shelf, vec![brief("a", day, time)], sizes(1 << 20), time - 8 * DAY).await;
    }
    assert_eq!(all(&shelf).await.rows.len(), 9);
    let head = Head::read(&shelf).await.unwrap().unwrap();
    assert!(head.recent.len() + head.contents.runs().map(|run| run.rows).sum::<usize>() <= 10);
}

async fn with_volumes() -> FakeShelf {
    let shelf = FakeShelf::new(0);
    let rows = (0..40_000).map(|number| brief("a", number, number.into())).collect();
    import(&shelf, Found { coverage: Coverage { through: 40_000, ..Coverage::default() }, rows }, 40_000, false)
        .await
        .unwrap();
    shelf
}

#[tokio::test(start_paused = true)]
async fn a_look_up_reads_only_the_pages_that_it_needs() {
    let shelf = with_volumes().await;
    let address = Subject::Addresses(std::iter::once("10.0.1.7".parse::<Range>().unwrap()).collect());
    for (subject, period, rows, most_reads) in [
        (address.clone(), Period::ALWAYS, 10, 3),
        (address, Period::at(50_000), 0, 1),
        (Subject::Holder("pod/a/p-263".into()), Period::ALWAYS, 1, 5),
        (Subject::Everything, Period::ALWAYS, 40_000, 21),
    ] {
        shelf.reads.store(0, Ordering::Relaxed);
        let found = look_up(&shelf, &Question { subject: subject.clone(), period }).await.unwrap().unwrap();
        assert_eq!(found.rows.len(), rows, "{subject:?}");
        assert!(shelf.reads.load(Ordering::Relaxed) <= most_reads, "{subject:?}: {:?}", shelf.reads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_lost_is_a_gap() {
    let shelf = with_volumes().await;
    shelf.pages.lock().pop_first();
    assert_eq!(all(&shelf).await.coverage.gaps, [Period { from: 0, until: 39_999 }]);
}

#[tokio::test(start_paused = true)]
async fn an_import_adds_each_row_once_and_admits_to_the_time_between() {
    let theirs = Found {
        coverage: Coverage { since: 5, through: 100, ..Coverage::default() },
        rows: rows("a use 10-30, b use 40-"),
    };
    let mut export = Export::default();
    Export::pages(&theirs).iter().try_for_each(|page| export.add(page)).unwrap();
    let (theirs, shelf) = (export.finish().unwrap().unwrap(), FakeShelf::new(0));
    for (is_dry_run, added) in [(true, 2), (false, 2), (false, 0)] {
        assert_eq!(import(&shelf, theirs.clone(), 200, is_dry_run).await.unwrap(), added);
    }
    let mut later = Head::read(&shelf).await.unwrap().unwrap();
    later.contents.coverage.forget_before(50);
    later.write(&shelf).await.unwrap();
    assert_eq!(import(&shelf, theirs, 200, false).await.unwrap(), 0, "a row that is past its time is still there");
    let Found { coverage, rows } = all(&shelf).await;
    assert_eq!(shown(&rows), "a use 10-30, b use 40-100~200");
    assert_eq!((coverage.since, coverage.gaps), (5, vec![Period { from: 100, until: 200 }]));
}

#[test]
fn an_export_with_a_page_missing_is_refused() {
    let pages =
        Export::pages(&Found { rows: (0..3000).map(|number| brief("a", number, 0)).collect(), ..Found::default() });
    for (page, expected) in [(&pages[0], "has 2 pages"), (&pages[1], "first page")] {
        let mut export = Export::default();
        export.add(page).unwrap();
        assert!(export.finish().unwrap_err().contains(expected));
    }
}

#[test]
fn gaps_and_cuts_stay_few_and_never_admit_to_less() {
    let mut coverage = Coverage::default();
    for number in 0..1000 {
        coverage.add_gap(Period::at(10_000 + number * 10));
        coverage.add_cut(&number.to_string(), number);
    }
    assert!(coverage.gaps.len() <= 256 && coverage.cuts.len() <= 256 && coverage.since == 0);
    for number in 0..1000 {
        assert!(coverage.gaps.iter().any(|gap| gap.overlaps(Period::at(10_000 + number * 10))));
        assert!(
            *coverage.cuts.get(&number.to_string()).unwrap_or(&coverage.cuts[Coverage::OTHER_NAMESPACES]) >= number
        );
    }
}
