use super::*;
use crate::views::diagnose::Commands;

fn parse(line: &str) -> Result<String, String> {
    Name::parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>()).map(|name| name.to_string())
}

#[test]
fn kubectl_spellings_are_understood() {
    for (spellings, meaning) in [
        (&["ns/a", "namespaces/a", "Namespace a", "project/a", "project.project.openshift.io/a"][..], "namespace/a"),
        (&["po/a", "pod a", "pods/a"], "pod/a"),
        (&["pvc/a", "PersistentVolumeClaim/a", "persistentvolumeclaims a"], "pvc/a"),
        (&["pv/a", "persistentvolume/a"], "pv/a"),
        (&["vol-0123abcd", "aws://us-east-1a/vol-0123abcd"], "vol-0123abcd"),
        (&["pv/vol-0123abcd"], "pv/vol-0123abcd"),
    ] {
        spellings.iter().for_each(|spelling| assert_eq!(parse(spelling).as_deref(), Ok(meaning)));
    }
}

#[test]
fn what_is_no_name_is_refused_with_the_cause() {
    for (text, cause) in [
        ("shop", "KIND/NAME"),
        ("vol-123", "8 or 17 hex digits"),
        ("deployment/web", "not a known kind"),
        ("pod/", "not a name"),
        ("pod/web-*", "no pattern"),
        ("pvc/shop/data", "-n"),
        ("pod/a pod/b", "more than one"),
    ] {
        assert!(parse(text).is_err_and(|why| why.contains(cause)), "{text}: {:?}", parse(text));
    }
}

#[test]
fn suggested_commands_aim_at_the_cluster_that_was_read() {
    let commands = Commands {
        janitor: " --config c".into(),
        kubectl: " --context k".into(),
        aws: " --region r".into(),
        ..Commands::default()
    };
    let nexts = |scene: Scene| -> Vec<String> {
        let context = DiagnosisContext { commands: commands.clone(), ..led() };
        diagnose(&scene, context, |diagnosis| diagnosis.stuck(&[]))
            .stuck
            .into_iter()
            .filter_map(|row| row.next)
            .collect()
    };
    assert!(nexts(doomed_project())[0].ends_with("NoExecute --context k"));
    assert_eq!(nexts(doomed_project())[1], "ebs-janitor explain pod/web -n shop --config c");
    assert!(nexts(pod_deleted(MINUTE).with(|scene| scene.node().ready = false))[0].ends_with(" --region r"));
    assert_eq!(nexts(Scene::released()), [format!("ebs-janitor expedite {} --config c", volume_id(1))]);
}
