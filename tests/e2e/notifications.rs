//! Digests to a webhook.

use crate::harness::*;

#[test]
fn one_digest_tells_of_marks_and_another_of_deletions_and_failures() {
    let world = World::new();
    let receiver = Receiver::start(true);
    let [first, second, unsaved] = [(); 3].map(|()| world.orphan());
    world.ec2.account().failing_snapshots.insert(unsaved.id.clone());
    let ids = [&first, &second, &unsaved].map(|disk| disk.id.as_str());
    let notify = json!({"notify": {"urlFile": world.file("url", format!("{}\r\n", receiver.url()))}});

    world.audit().config(notify.clone()).run().exits(0);
    assert_eq!(receiver.take().len(), 0);

    let marking = world.sweep().config(notify.clone()).config(json!({"gracePeriod": "1h"}));
    let due = marking.clone().run().exits(0).report().row(&first)["due"].clone();
    marking.run().exits(0);
    let [marked] = &receiver.take()[..] else { panic!("there should be one digest of marks") };
    assert_mentions(&marked.to_string(), &ids);
    assert_mentions(&marked.to_string(), &[&text(&due)[.."2000-01-01T00:00".len()], "Retain"]);

    world.sweep().config(notify).run().exits(1);
    let [ended] = &receiver.take()[..] else { panic!("there should be one digest of outcomes") };
    assert_mentions(&ended.to_string(), &ids);
    assert_mentions(&ended.to_string(), &[&format!("ebs-janitor restore {}", first.id)]);
}

#[test]
fn names_stay_text_in_slack() {
    let world = World::new();
    let receiver = Receiver::start(true);
    let name = "<!channel> & <http://example.invalid|x>";
    let orphan = world.disk().pv(json!({"spec": {"claimRef": {"name": name}}})).released();

    let slack = json!({"notify": {"format": "slack"}, "gracePeriod": "1h"});
    world.sweep().config(slack).env("EBS_JANITOR_WEBHOOK_URL", &receiver.url()).run().exits(0);

    let message = receiver.take().remove(0);
    assert_mentions(text(&message["text"]), &[orphan.id.as_str(), "&lt;!channel&gt; &amp;"]);
    assert!(!message.to_string().contains('<'), "{message}");
}

#[test]
fn a_receiver_that_never_answers_holds_up_no_step_and_fails_no_run() {
    let world = World::new();
    let receiver = Receiver::start(false);
    let service = world.service().env("EBS_JANITOR_WEBHOOK_URL", &receiver.url()).spawn();
    world.orphan();
    until("a digest hangs", || !receiver.take().is_empty());

    world.await_cleared(&world.orphan());

    service.terminate().exits(0);
    let orphan = world.orphan();
    world.sweep().env("EBS_JANITOR_WEBHOOK_URL", &receiver.url()).run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn an_unreadable_or_malformed_url_exits_2_without_being_shown() {
    let world = World::new();
    for path in ["absent-url".to_owned(), world.file("url", "hooks.example.invalid/secret-part")] {
        let finished = world.sweep().config(json!({"notify": {"urlFile": path}})).run().exits(2);
        assert_mentions(&finished.stderr, &["notify.urlFile"]);
        assert!(!finished.stderr.contains("secret-part"));
    }
}
