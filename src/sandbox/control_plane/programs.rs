//! Finds the control plane's programs, and installs those that are missing.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Error, download, run};

const DEFAULT_VERSION: &str = "1.34.3";
/// Names another Kubernetes version, such as `1.30.3`.
const VERSION_VARIABLE: &str = "HOLDFAST_KUBERNETES_VERSION";
const CONDA_ETCD: &str = "etcd=3.4.16";

/// The path of `etcd`, `kube-apiserver`, `kube-scheduler`, `kube-controller-manager` or `kubectl`.
pub fn find(name: &str) -> Result<PathBuf, Error> {
    let asked = env::var(VERSION_VARIABLE).ok().filter(|version| !version.is_empty());
    let version = asked.as_deref().unwrap_or(DEFAULT_VERSION).trim_start_matches('v');
    let numbers: Vec<&str> = version.split('.').collect();
    if numbers.len() != 3 || numbers.iter().any(|number| number.parse::<u16>().is_err()) {
        return Err(Error::Programs(format!(
            "{VERSION_VARIABLE} is {version:?}; give a full version, such as {DEFAULT_VERSION}"
        )));
    }
    let minor = format!("v{}.{}.", numbers[0], numbers[1]);
    let suits = |path: &PathBuf| name == "etcd" || reports(path, name, &minor);

    let assets = env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
    let found = assets
        .filter(|path| path.is_file() && (asked.is_none() || suits(path)))
        .or_else(|| on_path(name).filter(suits));
    match found {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(install(version)?.join(name)),
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|it| it.is_file())
}

fn reports(program: &Path, name: &str, minor: &str) -> bool {
    let args: &[&str] = if name == "kubectl" { &["version", "--client"] } else { &["--version"] };
    run(Command::new(program).args(args)).is_ok_and(|text| text.contains(minor))
}

/// The folder that holds all the programs of a version, installed once for this user.
fn install(version: &str) -> Result<PathBuf, Error> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .ok_or_else(|| Error::Programs("set HOME or XDG_CACHE_HOME".to_owned()))?
        .join("holdfast");
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;

    let prefix = cache.join(format!("kubernetes-{version}"));
    let (bin, complete) = (prefix.join("bin"), prefix.join("complete"));
    if complete.exists() {
        return Ok(bin);
    }
    eprintln!("Installing Kubernetes {version} and etcd in {}", prefix.display());
    let mut failures = Vec::new();
    let managers = ["micromamba", "mamba", "conda"].into_iter().filter_map(on_path);
    for manager in managers.map(Some).chain([None]) {
        // Half an installation would make the next attempt refuse the folder.
        let _ = fs::remove_dir_all(&prefix);
        let outcome = match manager {
            Some(manager) => from_conda_forge(&manager, &prefix, version),
            None => download::official(&download::Sites::OFFICIAL, &bin, version),
        };
        match outcome {
            Ok(()) => return Ok(File::create(complete).map(|_| bin)?),
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(Error::Programs(format!(
        "cannot install Kubernetes {version}; put etcd, kube-apiserver, kube-scheduler, \
         kube-controller-manager and kubectl in a folder and name it in KUBEBUILDER_ASSETS\n{}",
        failures.join("\n")
    )))
}

fn from_conda_forge(manager: &Path, prefix: &Path, version: &str) -> Result<(), Error> {
    run(Command::new(manager)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args([format!("kubernetes-server={version}"), format!("kubernetes-client={version}")])
        .arg(CONDA_ETCD))
    .map(drop)
}
