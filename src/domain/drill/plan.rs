//! Where a drill is staged: its StorageClass, its node and its device name.

use serde::Serialize;

use super::claim_in;
use crate::domain::{
    inventory::Clues,
    judge::Judge,
    model::{
        Attachment, CSI_DRIVERS, IN_TREE_DRIVER, InstanceId, InstanceState, Key, Node, Pv, PvSpec, StorageClass,
        Symbol, Volume,
    },
    text::some_of,
};

/// The attachment limit of a node whose CSI driver states none. It is Kubernetes' own default for current instances.
const USUAL_SLOTS: usize = 25;
/// The last letters of the names that AWS recommends for data volumes. Kubernetes' drivers begin with longer names.
const DEVICE_LETTERS: std::ops::RangeInclusive<char> = 'f'..='p';

/// What the person has asked for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub namespace: String,
    pub storage_class: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub claim: Key,
    pub storage_class: Symbol,
    pub provisioner: Symbol,
    #[serde(flatten)]
    pub site: Site,
    /// Other nodes that would do, in case the provisioner makes the disk in another zone.
    #[serde(skip)]
    other_sites: Vec<Site>,
}

/// Where the drill's volume is attached.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Site {
    pub node: Symbol,
    pub instance: InstanceId,
    pub device: Symbol,
    #[serde(skip)]
    zone: Option<Symbol>,
    #[serde(skip)]
    free_slots: usize,
    #[serde(skip)]
    is_control_plane: bool,
}

impl Plan {
    /// `volumes` are all of the account's, since any of them can hold a slot. The error says why there can be no drill.
    pub fn new(judge: &Judge, clues: &Clues, volumes: &[Volume], request: &Request) -> Result<Self, String> {
        let namespace = &request.namespace;
        if let Some(pause) = judge.inventory.pause_at(judge.now) {
            return Err(format!("{} has paused the janitor, and a pause stops a drill", pause.by));
        }
        if judge.inventory.cluster.namespaces.get(namespace.as_str()).is_none_or(|it| it.meta.deleted.is_some()) {
            return Err(format!("the namespace {namespace} does not exist, or is being deleted; give --namespace"));
        }
        if judge.protection.covers_namespace(namespace) {
            return Err(format!("protect.namespaces names {namespace}, so no sweep would act there; give --namespace"));
        }
        let class = choose_class(clues, request.storage_class.as_deref())?;
        check_class_makes_a_new_volume(class, judge)?;
        let mut sites = match &request.node {
            Some(name) => {
                let node = judge.inventory.cluster.nodes.get(name.as_str());
                let node = node.ok_or_else(|| format!("there is no Node {name}"))?;
                vec![site_on(node, class, judge, clues, volumes)?]
            }
            None => usable_sites(class, judge, clues, volumes)?,
        };
        Ok(Self {
            claim: claim_in(namespace),
            storage_class: class.name.clone(),
            provisioner: class.provisioner.clone(),
            site: sites.remove(0),
            other_sites: sites,
        })
    }

    /// The site for the volume that the provisioner has made.
    pub fn site_for(&self, volume: &Volume) -> Result<&Site, String> {
        let zone = &volume.shape.zone;
        let mut sites = [&self.site].into_iter().chain(&self.other_sites);
        sites.find(|site| site.zone.as_ref().is_none_or(|its| its == zone)).ok_or_else(|| {
            format!("the provisioner made {} in {zone}, and the drill has no node there; give --node", volume.id)
        })
    }
}

fn makes_ebs_volumes(class: &StorageClass) -> bool {
    class.provisioner == IN_TREE_DRIVER || CSI_DRIVERS.contains(&class.provisioner.as_str())
}

fn choose_class<'a>(clues: &'a Clues, name: Option<&str>) -> Result<&'a StorageClass, String> {
    if let Some(name) = name {
        let class = clues.classes.get(name).ok_or_else(|| format!("there is no StorageClass {name}"))?;
        return if !makes_ebs_volumes(class) {
            Err(format!("the StorageClass {name} has the provisioner {}, which is not one for EBS", class.provisioner))
        } else if class.retains {
            Err(format!("the StorageClass {name} has the policy Retain, so its provisioner never deletes a volume"))
        } else {
            Ok(class)
        };
    }
    let usable = Vec::from_iter(clues.classes.values().filter(|class| makes_ebs_volumes(class) && !class.retains));
    let default = usable.iter().filter(|class| class.is_default).max_by_key(|class| class.created);
    match (default, usable.as_slice()) {
        (Some(class), _) | (None, [class]) => Ok(class),
        (None, []) => Err("no StorageClass makes EBS volumes with the policy Delete".into()),
        (None, several) => Err(format!(
            "no StorageClass for EBS is the default; give --storage-class with one of {}",
            some_of(several.iter().map(|class| &class.name))
        )),
    }
}

fn check_class_makes_a_new_volume(class: &StorageClass, judge: &Judge) -> Result<(), String> {
    let name = &class.name;
    let pv_of_class = Pv { spec: PvSpec { storage_class: name.clone(), ..PvSpec::default() }, ..Pv::default() };
    if judge.protection.covers_class_of(&pv_of_class) {
        return Err(format!("protect.storageClasses names {name}, so no sweep would act on it; give --storage-class"));
    }
    // Kubernetes binds a claim of such a class to an existing PV before it asks the provisioner.
    let mut pvs = judge.inventory.cluster.pvs.values();
    match pvs.find(|pv| pv.claim.is_none() && pv.spec.storage_class == *name) {
        Some(pv) if !class.waits_for_pod => Err(format!(
            "PV {} of the StorageClass {name} has no claim, and could be bound to the drill's; give another --storage-class",
            pv.meta.key
        )),
        _ => Ok(()),
    }
}

/// Workers come before control-plane nodes. Among them the node with the most free slots comes first, so that the drill
/// is least likely to keep a pod waiting.
fn usable_sites(class: &StorageClass, judge: &Judge, clues: &Clues, volumes: &[Volume]) -> Result<Vec<Site>, String> {
    let (mut sites, mut refusals) = (Vec::new(), Vec::new());
    for node in judge.inventory.cluster.nodes.values() {
        match site_on(node, class, judge, clues, volumes) {
            Ok(site) => sites.push(site),
            Err(why) => refusals.push(why),
        }
    }
    if sites.is_empty() {
        return Err(format!("no node can take the drill's volume: {}", some_of(refusals)));
    }
    sites.sort_by_key(|site| (site.is_control_plane, std::cmp::Reverse(site.free_slots)));
    Ok(sites)
}

fn site_on(
    node: &Node,
    class: &StorageClass,
    judge: &Judge,
    clues: &Clues,
    volumes: &[Volume],
) -> Result<Site, String> {
    let name = &node.meta.key.name;
    let host = node.instance.as_ref().and_then(|id| judge.inventory.account.instances.get(id));
    let Some(host) = host.filter(|host| host.state == InstanceState::Running) else {
        return Err(format!("{name} is not a running EC2 instance of this account"));
    };
    if host.managed {
        return Err(format!("AWS manages {name}, and the janitor detaches nothing from such a node"));
    }
    if !node.ready || node.cordoned || node.meta.deleted.is_some() {
        return Err(format!("{name} is not Ready, is cordoned, or is being deleted"));
    }
    let drivers = clues.csi_nodes.get(name).map(|node| &node.drivers);
    // Where the CSI driver is installed, it serves the in-tree classes too.
    let driver = if class.provisioner == IN_TREE_DRIVER { CSI_DRIVERS[0] } else { &class.provisioner };
    let is_installed = clues.csi_nodes.values().any(|node| node.drivers.contains_key(driver));
    if is_installed && !drivers.is_some_and(|drivers| drivers.contains_key(driver)) {
        return Err(format!("{name} does not run the driver {driver}"));
    }
    if !class.zones.is_empty() && node.zone.as_ref().is_some_and(|zone| !class.zones.contains(zone)) {
        return Err(format!("{name} is in a zone that the StorageClass {} does not allow", class.name));
    }
    let attached: Vec<&Attachment> = volumes.iter().filter_map(|volume| volume.attachment_to(&host.id)).collect();
    let limit = drivers.and_then(|drivers| CSI_DRIVERS.iter().find_map(|driver| *drivers.get(*driver)?));
    // The limit already leaves out the disks that a node was launched with.
    let taken = attached.iter().filter(|attachment| !attachment.delete_on_termination).count();
    let free_slots = limit.unwrap_or(USUAL_SLOTS).saturating_sub(taken);
    if free_slots == 0 {
        return Err(format!("{name} has no free attachment slot"));
    }
    let is_free = |letter: &char| attached.iter().all(|attachment| letter_of(&attachment.device) != Some(*letter));
    let letter = DEVICE_LETTERS.rev().find(is_free).ok_or_else(|| format!("{name} has no free device name"))?;
    let device = format!("/dev/sd{letter}").into();
    Ok(Site {
        node: name.clone(),
        instance: host.id.clone(),
        device,
        zone: node.zone.clone(),
        free_slots,
        is_control_plane: node.is_control_plane,
    })
}

/// EC2 takes `/dev/sdf`, `/dev/xvdf`, `xvdf` and `/dev/sdf1` for the same device.
fn letter_of(device: &str) -> Option<char> {
    let name = device.trim_start_matches("/dev/").trim_end_matches(|c: char| c.is_ascii_digit());
    name.strip_prefix("sd").or_else(|| name.strip_prefix("xvd"))?.parse().ok()
}
