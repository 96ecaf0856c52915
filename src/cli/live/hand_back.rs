//! `hand-back`: returns the PVs that the janitor took over to their provisioner. It needs no AWS.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::json;

use super::{
    Failure,
    args::Global,
    orders::{Desk, person},
    session::open_journal,
};
use crate::{
    domain::{
        advice::{Advice, Wording},
        model::{Cause, Fault, Kind, Object, Pv, Timestamp, VolumeId},
        stored::takeover,
        text::count,
    },
    engine::{
        execute::{Gate, Writer},
        sweep::{Halt, Warrant},
    },
};

/// A PV's status may change between each read and the write.
const TRIES: usize = 5;

#[derive(Args)]
#[command(after_help = "\
Run it before an uninstall or a downgrade, after the janitors are stopped or paused: one that leads takes the PVs over
again. The provisioner then deletes their volumes once they are free, with no snapshot, and ignores ebs-janitor/keep.
A PV that is kept or protected, or whose volume another PV wants, is therefore left unless its volume is named. Tags are
not read, so set any other PV that must stay to Retain.")]
pub struct HandBack {
    /// Only the PVs of these volumes [default: all]
    #[arg(value_name = "VOLUME")]
    volumes: Vec<VolumeId>,
}

pub async fn run(global: &Global, order: HandBack) -> Result<(), Failure> {
    let desk = Desk::open(global).await?;
    let pvs = desk.observer.list_kinds(&[Kind::PersistentVolume]).await?.cluster.pvs;
    let unknown = order.volumes.iter().filter(|id| pvs.values().all(|pv| pv.volume.as_ref() != Some(id)));
    let mut problems = Vec::from_iter(unknown.map(|id| format!("no PV names {id}")));
    let gate = (!global.dry_run)
        .then(|| open_journal(&desk.config))
        .transpose()?
        .map(|it| desk.session.gate(&desk.observer, it));

    let (commands, mut returned) = (desk.session.commands(global), Vec::new());
    let is_named =
        |pv: &Pv| order.volumes.is_empty() || pv.volume.as_ref().is_some_and(|id| order.volumes.contains(id));
    let is_kept = |pv: &Pv| desk.config.protect.keeps_disk_of(pv);
    let keepers = pvs.values().filter(|pv| !pv.is_released() || is_kept(pv));
    let wanted = BTreeSet::from_iter(keepers.flat_map(|pv| &pv.volume));
    for pv in pvs.values().filter(|pv| is_named(pv)) {
        let is_wanted = pv.volume.as_ref().is_some_and(|id| wanted.contains(id));
        if is_wanted && pv.is_released() && takeover::is_taken_over(pv) && order.volumes.is_empty() {
            let why = match is_kept(pv) {
                true => "is kept or protected, and the provisioner would delete its volume",
                false => "would let the provisioner delete a volume that another PV wants",
            };
            let retain = commands.command(&Advice::RetainPv(pv.meta.key.name.clone()));
            problems
                .push(format!("PV {} {why}. Name the volume to allow that, or first run: {retain}", pv.meta.name()));
            continue;
        }
        match hand_back(&desk, gate.as_ref(), Pv::clone(pv)).await {
            Ok(true) => returned.push(pv.meta.name()),
            Ok(false) => {}
            Err(fault) => {
                problems.push(format!("PV {} is not handed back: {fault}", pv.meta.name()));
                if fault.is_outage() {
                    break;
                }
            }
        }
    }
    let mut lines = vec![format!("Handed back {} of {}.", count(returned.len(), "PV"), desk.session.cluster.name())];
    lines.extend(returned.iter().map(|name| format!("  {name}")));
    let is_paused =
        desk.observer.shared.refresh(Default::default()).await.is_ok_and(|it| it.pause_at(Timestamp::now()).is_some());
    if let Some(leader) =
        desk.session.leadership(&desk.config).await.holder().filter(|_| !is_paused && !returned.is_empty())
    {
        let pause = commands.command(&Advice::Pause);
        lines.push(format!("{leader} leads, and will take them over again. Stop it, or run this again after: {pause}"));
    }
    desk.say(json!({"handedBack": returned}), &lines)?;
    if problems.is_empty() { Ok(()) } else { Err(Failure::Run(problems)) }
}

/// Returns whether there was anything to do. Without a gate it only finds that out.
async fn hand_back(desk: &Desk<'_>, gate: Option<&Gate>, mut pv: Pv) -> Result<bool, Fault> {
    for tries in 1.. {
        let by_hand =
            |why| Fault::refusal(why).fixed_by("set pv.kubernetes.io/provisioned-by to its provisioner by hand");
        let Some(change) = takeover::hand_back(&pv).map_err(by_hand)? else { return Ok(tries > 1) };
        let Some(gate) = gate else { return Ok(true) };
        let evidence = json!({"message": format!("ordered by {}", person()), "pv": pv.meta.name()});
        let warrant = Warrant::order("hand-back", Vec::from_iter(pv.volume.clone()), evidence);
        match Writer::new(gate, warrant, Default::default()).set_deleter(change).await {
            Ok(()) => return Ok(true),
            Err(Halt::Call(fault))
                if tries < TRIES
                    && (fault.is_passing() || matches!(fault.cause, Cause::Conflict | Cause::NotFound)) => {}
            Err(halt) => return Err(halt.into()),
        }
        let read = async || desk.observer.readers.cluster.get(Kind::PersistentVolume, pv.meta.name()).await;
        let Some(Object::Pv(latest)) = desk.observer.pacer.retry(read).await? else { break };
        pv = *latest;
    }
    Ok(false)
}
