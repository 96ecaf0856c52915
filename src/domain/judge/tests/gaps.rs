//! What an offline audit says, and does not say, when its files lack something.

use crate::domain::{
    fixture::*,
    inventory::{Saved, Source},
    judge::{Gaps, IdleKind, Reason},
    judgement::{Judgement, Waste},
    model::*,
};

const PVS: Source = Source::Objects(Kind::PersistentVolume);
const CLAIMS: Source = Source::Objects(Kind::PersistentVolumeClaim);
const PODS: Source = Source::Objects(Kind::Pod);
const NODES: Source = Source::Objects(Kind::Node);
const NAMESPACES: Source = Source::Objects(Kind::Namespace);

struct Files {
    objects: Vec<Object>,
    volume: Option<Volume>,
    instance: Option<Instance>,
}

/// Files with every kind of object. The namespaces `shop` and `blog` each have a claim, its bound PV and a pod.
fn all() -> Files {
    let mut scene = Scene::healthy();
    let mut objects = vec![Object::Node(scene.node().clone()), Object::VolumeAttachment(scene.add_record().clone())];
    for name in ["kube-system", "shop", "blog"] {
        objects.push(Object::Namespace(Namespace { meta: meta("", name), ..Namespace::default() }));
    }
    for namespace in ["shop", "blog"] {
        let claim = Some(ClaimRef { key: Key::new(namespace, "data"), uid: None });
        objects.push(Object::Pv(Pv { meta: meta("", namespace), phase: Phase::Bound, claim, ..Pv::default() }.into()));
        objects.push(Object::Claim(Claim { meta: meta(namespace, "data"), ..Claim::default() }));
        objects.push(Object::Pod(Pod { meta: meta(namespace, "web"), ..Pod::default() }));
    }
    objects.extend(Kind::WORKLOADS.map(|kind| Object::Workload(Workload::new(kind, meta("shop", "web"), Vec::new()))));
    Files { objects, volume: Some(scene.volume().clone()), instance: Some(scene.host().clone()) }
}

impl Files {
    fn without(mut self, source: Source) -> Self {
        self.objects.retain(|object| Source::Objects(object.kind()) != source);
        self.volume.take_if(|_| source == Source::Volumes);
        self.instance.take_if(|_| source == Source::Instances);
        self
    }

    /// As if kubectl had listed this kind without its -A option.
    fn confining(mut self, source: Source, namespace: &str) -> Self {
        self.objects.retain(|it| Source::Objects(it.kind()) != source || it.meta().namespace() == namespace);
        self
    }

    fn releasing_the_pv_of(mut self, namespace: &str) -> Self {
        for object in &mut self.objects {
            if let Object::Pv(pv) = object
                && pv.meta.name() == namespace
            {
                pv.phase = Phase::Released;
            }
        }
        self
    }

    fn with_nothing_attached(mut self) -> Self {
        self.volume.as_mut().unwrap().attachments.clear();
        self
    }

    fn gaps(self) -> Gaps {
        let mut saved = Saved::of(Vec::new());
        self.objects.into_iter().try_for_each(|object| saved.add_object(object)).unwrap();
        self.volume.into_iter().try_for_each(|volume| saved.add_volume(volume)).unwrap();
        self.instance.into_iter().try_for_each(|instance| saved.add_instance(instance)).unwrap();
        Gaps::in_files(&saved)
    }

    fn qualify(self, scene: &Scene) -> Judgement {
        self.gaps().qualify(live(scene))
    }
}

/// The judgement that a live audit gives.
fn live(scene: &Scene) -> Judgement {
    scene.assess(Judgement::new)
}

fn unused_claim() -> Scene {
    Scene::stale().with(|s| {
        s.detach();
        s.add_claim().unused_since = Some(ago(DAY));
    })
}

fn remove_namespace(scene: &mut Scene) {
    scene.inventory.cluster.namespaces.remove("shop");
}

#[test]
fn nothing_is_judged_without_pvs_nodes_or_the_volumes_that_are_needed() {
    for (files, with_volumes, lacking) in [
        (all(), true, None),
        (all().without(PODS).without(CLAIMS).without(Source::Instances), true, None),
        (all().without(Source::Volumes), false, None),
        (all().without(Source::Volumes), true, Some("EC2 volumes")),
        (all().without(PVS), true, Some("persistentvolumes")),
        (all().without(NODES), true, Some("nodes")),
        (all().without(PVS).without(NODES), false, Some("persistentvolumes and no nodes")),
    ] {
        let expected = lacking.map(|what| format!("the files hold no {what}, without which nothing can be judged"));
        assert_eq!(files.gaps().require_essentials(with_volumes).err(), expected);
    }
}

#[test]
fn the_notes_name_each_missing_kind() {
    assert_eq!(all().gaps().notes(true, 0), [""; 0]);
    let gaps = all().without(PODS).without(Source::Objects(Kind::Job)).gaps();
    assert_eq!(gaps.unseen_kinds(), ["pods", "jobs"]);
    let note = "The files hold none of: pods, jobs. If any were left out, a volume that is shown as ready to remove \
                may have a hold.";
    assert_eq!(gaps.notes(true, 0), [note]);
}

#[test]
fn a_kind_in_one_namespace_is_noted_only_if_a_pv_is_bound_in_another() {
    for (source, kind) in [(CLAIMS, "persistentvolumeclaims"), (PODS, "pods")] {
        let confined = || all().confining(source, "shop");
        let note = format!("The files hold {kind} of namespace shop alone. Save them again with kubectl's -A option.");
        assert_eq!(confined().gaps().notes_on_kinds(), [note]);
        assert_eq!(confined().releasing_the_pv_of("blog").gaps().notes_on_kinds(), [""; 0]);
    }
}

#[test]
fn the_notes_say_what_follows_from_missing_instances() {
    let gaps = all().without(Source::Instances).gaps();
    assert_eq!(gaps.notes(true, 0)[1..], ["Without EC2 instances no host counts as down."]);
    assert_eq!(
        gaps.notes(false, 0)[1..],
        ["Without EC2 instances no host counts as down, and only clusterName can name the cluster."]
    );
}

#[test]
fn the_notes_count_missing_volumes_and_suspect_a_filter_if_nothing_is_attached() {
    let lack = "The files lack 2 volumes that PVs name. Only a live audit can ask EC2 whether a volume is gone.";
    let filter = "No volume in the files is attached. If they were filtered to available ones, every stuck volume is \
                  missing.";
    assert_eq!(all().gaps().notes(true, 2), [lack]);
    assert_eq!(all().with_nothing_attached().gaps().notes(true, 2), [filter, lack]);
    assert_eq!(all().with_nothing_attached().gaps().notes(true, 0), [""; 0]);
}

#[test]
fn the_files_vouch_only_for_the_claims_and_namespaces_that_they_show() {
    let gaps = all().confining(CLAIMS, "shop").gaps();
    assert!(gaps.shows_claims_of("shop"));
    assert!(!gaps.shows_claims_of("blog"));
    assert!(gaps.shows_namespaces());
    assert!(!all().without(NAMESPACES).gaps().shows_namespaces());
}

#[test]
fn a_claim_counts_as_gone_only_if_the_files_would_show_it() {
    let scene = unused_claim().with(|s| s.inventory.cluster.claims.clear());
    let gone = live(&scene).verdict.finding;
    assert_eq!(gone.reason, Reason::ClaimGone);
    let unseen = Reason::Bound.because("its PV is bound; the files do not show its claim");
    for (case, files, expected) in [
        ("everything", all(), &gone),
        ("the claims of its namespace", all().confining(CLAIMS, "shop"), &gone),
        ("the pods of another namespace", all().confining(PODS, "blog"), &gone),
        ("the claims of another namespace", all().confining(CLAIMS, "blog"), &unseen),
        ("no claims", all().without(CLAIMS), &unseen),
    ] {
        assert_eq!(&files.qualify(&scene).verdict.finding, expected, "{case}");
    }
}

#[test]
fn a_namespace_counts_as_gone_only_if_the_files_show_namespaces() {
    let scene = Scene::healthy().with(remove_namespace);
    assert_eq!(all().qualify(&scene).verdict.finding.reason, Reason::NamespaceGone);
    assert_eq!(
        all().without(NAMESPACES).qualify(&scene).verdict.finding,
        Reason::Bound.because("its PV is bound; the files do not show its namespace")
    );
}

#[test]
fn a_claim_counts_as_idle_only_if_the_files_would_show_its_pods() {
    let idleness = |it: &Judgement| (it.facts.idle, it.facts.idle_since, it.facts.waste);
    let shown = all().qualify(&unused_claim());
    assert_eq!(idleness(&shown), (Some(IdleKind::Claim), Some(ago(DAY)), Some(Waste::Idle)));
    for files in [all().without(PODS), all().confining(PODS, "blog")] {
        let judgement = files.qualify(&unused_claim());
        assert_eq!(idleness(&judgement), (None, None, None));
        assert_eq!(judgement.verdict.finding, Reason::Bound.because("its PV is bound; the files do not show its pods"));
    }
}

#[test]
fn missing_pods_withdraw_no_other_finding() {
    let without_pods = |scene| all().without(PODS).qualify(&scene);
    assert_eq!(without_pods(unused_claim().with(remove_namespace)).verdict.finding.reason, Reason::NamespaceGone);
    assert_eq!(without_pods(Scene::retained()), live(&Scene::retained()));
}

#[test]
fn a_volume_that_would_be_removed_has_a_warning_if_missing_objects_could_hold_it() {
    let kept = Scene::released().with(|s| s.pv().keep = true);
    for (scene, files, holders) in [
        (Scene::released(), all(), None),
        (Scene::released(), all().without(PODS), Some("pods")),
        (Scene::released(), all().without(PODS).without(CLAIMS), Some("persistentvolumeclaims or pods")),
        (kept, all().without(PODS), None),
    ] {
        let mut expected = live(&scene).verdict;
        expected.finding.message.extend(holders.map(|it| format!("; {it} that the files do not show could hold it")));
        assert_eq!(files.qualify(&scene).verdict, expected);
    }
}

#[test]
fn without_namespaces_a_volume_only_may_be_older_than_the_cluster() {
    let scene = Scene::untracked().with(|s| {
        s.volume().created = ago(40 * DAY);
        s.tag("velero.io/backup", "nightly");
    });
    let mut expected = live(&scene).verdict;
    assert_eq!(Vec::from_iter(expected.holds.iter().map(|it| it.reason)), [Reason::OlderThanCluster, Reason::Velero]);
    assert_eq!(all().qualify(&scene).verdict, expected);
    expected.finding.message = "it may be older than this cluster, whose age the files do not show".into();
    expected.holds[0] = expected.finding.clone();
    assert_eq!(all().without(NAMESPACES).qualify(&scene).verdict, expected);
}

#[test]
fn an_offline_audit_gives_no_binding_for_a_plan_to_count_the_grace_period_from() {
    assert!(live(&Scene::released()).facts.binding.is_some());
    assert_eq!(all().qualify(&Scene::released()).facts.binding, None);
}
