//! `--output html`, in a browser.

use crate::{browser::Browser, harness::*, saved::Saved};

const CLAIMS: &str = "#volumes tbody td:nth-child(2)";
const ROWS: &str = "#volumes tbody tr";

fn page_of(saved: &Saved, args: &[&str]) -> String {
    saved.audit(&[&["--output", "html"], args].concat()).exits(0).stdout
}

fn open(page: &str) -> Browser {
    let mut browser = Browser::start();
    browser.open(page);
    browser
}

fn sort_by(browser: &mut Browser, column: usize) -> Vec<String> {
    browser.press(&format!("#volumes thead th:nth-child({column}) button"));
    browser.texts(CLAIMS)
}

/// Seven volumes: three to delete, one that is only reported, one held, one idle and one healthy.
fn sample() -> Saved {
    let mut saved = Saved::new();
    saved.released("team-10", "db", 12_000, 2);
    saved.released("team-9", "cache", 900, 24 * 40);
    saved.released("team-9", "logs", 100, 24 * 3);
    saved.untracked("team-2", "lost", 50);
    saved.released("billing", "ledger", 200, 24 * 3 + 1);
    saved.pod("billing", "ledger");
    saved.bound("shop", "data");
    saved.pod("shop", "data");
    saved.bound("quiet", "spare");
    saved
}

#[test]
fn page_adds_up_waste_savings_and_ages() {
    let mut browser = open(&page_of(&sample(), &[]));
    let head =
        ["$1,325.10 a month $15,901.20 a year", "6 volumes, 13251 GiB", "us-east-1 list prices", "are estimates"];
    assert_mentions(&browser.text("main > :first-child"), &head);
    assert_mentions(&browser.text("#savings"), &["$1,300.00 a month 3 volumes"]);
    assert_mentions(&browser.text("#reported"), &["$5.00 a month 1 volume"]);
    // The snapshots cost $151.67: 13,000 GiB at $0.05 a month, for 7 days of 30.
    assert_mentions(&browser.text("#net"), &["$1,148.33", "kept for 7d, cost at most $151.67"]);
    browser.press("#expand");
    let page = browser.text("body").to_lowercase();
    for jargon in ["$0.00", " read ", "bound", "all but healthy"] {
        assert!(!page.contains(jargon), "the page says {jargon:?}: {page}");
    }
    assert_mentions(&browser.text("#held"), &["$20.00 a month 1 volume"]);
    assert_mentions(&browser.text("#idle"), &["$0.10 a month 1 volume"]);
    assert_eq!(
        browser.texts("#namespaces tr"),
        [
            "team-10 $1,200.00 1 volume",
            "team-9 $100.00 2 volumes",
            "billing $20.00 1 volume",
            "team-2 $5.00 1 volume",
            "quiet $0.10 1 volume"
        ]
    );
    assert_eq!(
        browser.texts("#ages tr"),
        [
            "1 to 24 hours 1 released 1",
            "1 to 7 days 1 released 1 used-by-pod 2",
            "30 to 90 days 1 released 1",
            "Not known 1 idle 1 untracked 2"
        ]
    );

    browser.open(&page_of(&sample(), &["--no-snapshot"]));
    assert_eq!(browser.texts("#net").len(), 0);
    browser.open(&page_of(&sample(), &["--group-by", "tag:team,namespace"]));
    assert_eq!(browser.texts("#volumes tbody td:nth-child(3)")[0], "team-10");
    browser.open(&page_of(&sample(), &["--namespace", "nowhere"]));
    assert_mentions(
        &browser.text("body"),
        &["Only --namespace nowhere", "No unused storage was found", "0 of 0 shown"],
    );
    assert_eq!(browser.texts(".figure, .bars").len(), 0);
    assert_eq!(browser.complaints(), Vec::<&Value>::new());
}

#[test]
fn table_sorts_filters_and_shows_evidence_from_the_keyboard() {
    let mut saved = sample();
    saved.pod("quiet", "spare");
    let mut browser = open(&page_of(&saved, &[]));
    let [db, cache, logs, ledger, lost] =
        ["team-10/db", "team-9/cache", "team-9/logs", "billing/ledger", "team-2/lost"];
    assert_eq!(browser.texts(CLAIMS), [db, cache, logs, ledger, lost]);
    assert_eq!(sort_by(&mut browser, 2), [ledger, lost, cache, logs, db]);
    assert_eq!(sort_by(&mut browser, 6), [db, cache, ledger, logs, lost]);
    assert_eq!(sort_by(&mut browser, 4), [cache, ledger, logs, db, lost]);
    assert_eq!(sort_by(&mut browser, 4), [db, logs, ledger, cache, lost]);
    assert_eq!(browser.texts("[aria-sort=ascending]"), ["Unused for"]);

    browser.fill("#filter", "TEAM-9 released");
    assert_eq!(browser.texts(CLAIMS), [logs, cache]);
    browser.fill("#filter", "ledger-0");
    assert_eq!(browser.text("dl"), "");
    browser.press("#volumes summary");
    assert_mentions(&browser.text(ROWS), &["pod billing/ledger-0 on worker", "pv-vol-", "/dev/xvdba, Node worker"]);

    browser.fill("#filter", "shop");
    assert_eq!(browser.text("#matches"), "0 of 0 shown for “shop”, and 1 in other groups");
    browser.evaluate("document.querySelector('#group').focus()");
    browser.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": "End", "windowsVirtualKeyCode": 35}));
    browser.press("#expand");
    assert_mentions(&browser.text(ROWS), &["shop/data", "gp2 in eu-west-1a"]);
    assert_eq!(browser.complaints(), Vec::<&Value>::new());
}

#[test]
fn hostile_names_stay_text() {
    let names = [
        "<script>document.title='owned'</script>",
        r#""><img src=x onerror=alert(1)>"#,
        "</td></tr></table><!--",
        "{{7*7}}&amp;'(.*[",
    ];
    let mut saved = Saved::new();
    for name in names {
        saved.released(name, name, 10, 1);
    }
    saved.released("bidi", "a\u{202e}b", 1, 1);
    saved.released("long", &"x".repeat(253), 1, 1);
    saved.volumes[0]["AvailabilityZone"] = names[1].into();
    saved.objects[0]["metadata"]["name"] = names[1].into();
    let cluster = format!("</title>{}", names[0]);
    saved.reservations[0]["Instances"][0]["Tags"] = json!([{"Key": "KubernetesCluster", "Value": cluster}]);
    saved.volumes.iter_mut().for_each(|volume| volume["Tags"] = json!([]));

    let mut browser = open(&page_of(&saved, &[]));
    browser.press("#expand");
    assert_mentions(text(&browser.evaluate("document.title")), &[&cluster]);
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img').length"), 1);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    assert_mentions(&browser.text(CLAIMS), &[r"bidi/a\u{202e}b"]);
    assert_eq!(sort_by(&mut browser, 2).len(), 6);
    for name in names {
        assert!(browser.texts("#namespaces th").contains(&name.to_owned()), "{name} is not in the chart");
        browser.fill("#filter", &format!("{name}/{name}"));
        assert!(browser.texts(CLAIMS).contains(&format!("{name}/{name}")), "{name} is not found");
    }
    assert_eq!(browser.texts(ROWS).len(), 1);
    assert_eq!(browser.complaints(), Vec::<&Value>::new());
}

#[test]
fn thousands_of_rows_come_a_part_at_a_time_and_all_that_match_are_printed() {
    let mut saved = Saved::new();
    (1..=3000).for_each(|n| drop(saved.released(&format!("team-{}", n % 10), &format!("data-{n}"), n + 1, 1)));
    (1..=2000).for_each(|n| drop(saved.bound("quiet", &format!("idle-{n}"))));
    saved.pod("quiet", "none");
    let mut browser = open(&page_of(&saved, &[]));
    assert_eq!(browser.text("#matches"), "200 of 5000 shown");
    browser.press("#more");
    // The button adds 200 rows to the first 200.
    assert_eq!(browser.texts(ROWS).len(), 400);
    sort_by(&mut browser, 5);
    assert_mentions(&sort_by(&mut browser, 5)[0], &["quiet/idle-"]);
    browser.fill("#filter", "idle-1999");
    assert_mentions(&browser.text(ROWS), &["idle", "no pod and no workload names its claim"]);

    browser.fill("#filter", "team-7/");
    browser
        .evaluate("addEventListener('beforeprint', () => self.printed = document.querySelector('#matches').innerText)");
    browser.call("Page.printToPDF", json!({"pageRanges": "1"}));
    assert_eq!(browser.evaluate("printed"), "300 of 300 shown for “team-7/”");
    // After printing, the page shows only its first 200 rows again.
    assert_eq!(browser.texts(ROWS).len(), 200);
}

#[test]
fn page_shows_every_row_where_scripts_are_off() {
    let mut browser = Browser::start();
    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&page_of(&sample(), &[]));
    // All seven volumes of the sample are shown, and the controls, which need scripts, are hidden.
    assert_eq!((browser.texts(ROWS).len(), browser.texts("#controls").len()), (7, 0));
}

#[test]
fn page_of_a_sweep_counts_only_what_was_deleted_and_says_what_failed() {
    let world = World::new();
    let (deleted, failed) = (world.orphan(), world.orphan());
    let doomed = failed.clone();
    world.ec2.before(move |call| match call.step() == "CreateSnapshot" && call.is_about(&doomed) {
        true => Err(Refusal::new("UnauthorizedOperation")),
        false => Ok(()),
    });
    let mut browser = open(&world.janitor(&["--once", "--output", "html"]).run().exits(1).stdout);
    assert_eq!(browser.text("h1"), "Sweep of test");
    assert_mentions(&browser.text(".problems"), &[failed.id.as_str(), "CreateSnapshot"]);
    assert_mentions(&browser.text("#savings"), &["$0.80 a month 1 volume,"]);
    assert_mentions(&browser.text("#remaining"), &["Not yet deleted $0.80"]);
    assert_eq!(browser.texts(".status"), ["failed", "deleted"]);
    browser.press("#expand");
    let snapshot = world.last_snapshot_of(&deleted).id.to_string();
    assert_mentions(&browser.text(ROWS), &[&snapshot, &format!("ebs-janitor restore {}", deleted.id)]);
}
