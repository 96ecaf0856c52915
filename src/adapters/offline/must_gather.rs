//! Finds the listings in a folder that `oc adm must-gather` or `oc adm inspect` made.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

const CLUSTER: &str = "cluster-scoped-resources";
const CLUSTER_KINDS: [&str; 3] = ["core/persistentvolumes", "core/nodes", "storage.k8s.io/volumeattachments"];
/// The files to read in each namespace. The folder also has a file for each pod, which is skipped because it was saved
/// at a slightly different moment.
const NAMESPACED_KINDS: [&str; 2] = ["core/pods.yaml", "core/persistentvolumeclaims.yaml"];
const CLUSTER_CLUES: [&str; 2] = ["storage.k8s.io/csinodes", "storage.k8s.io/storageclasses"];
const EVENTS: &str = "core/events.yaml";

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The listings in a must-gather folder, or none if `path` is not such a folder. If the folder has a subfolder for each
/// image, the first subfolder that has PVs is used.
pub fn files(path: &Path, with_clues: bool) -> io::Result<Vec<PathBuf>> {
    let mut roots = [path.to_owned()].into_iter().chain(entries(path)?);
    let Some(root) = roots.find(|root| root.join(CLUSTER).join(CLUSTER_KINDS[0]).is_dir()) else {
        return Ok(Vec::new());
    };
    let mut files = Vec::new();
    let clues = if with_clues { &CLUSTER_CLUES[..] } else { &[] };
    for kind in CLUSTER_KINDS.iter().chain(clues) {
        files.extend(entries(&root.join(CLUSTER).join(kind))?);
    }
    for namespace in entries(&root.join("namespaces"))? {
        files.extend(namespace.file_name().map(|name| namespace.join(format!("{}.yaml", name.display()))));
        files.extend(NAMESPACED_KINDS.map(|kind| namespace.join(kind)));
        if with_clues {
            files.push(namespace.join(EVENTS));
        }
    }
    files.retain(|file| file.is_file() && file.extension().is_some_and(|extension| extension == "yaml"));
    Ok(files)
}
