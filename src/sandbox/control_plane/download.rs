//! Installs the control plane from its projects' own releases, checked against their checksums.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{Error, run};

const ETCD: &str = "v3.5.21";
const KUBERNETES: [&str; 4] =
    ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

pub struct Sites<'a> {
    kubernetes: &'a str,
    etcd: &'a str,
}

impl Sites<'_> {
    pub const OFFICIAL: Self = Self {
        kubernetes: "https://dl.k8s.io/release",
        etcd: "https://github.com/etcd-io/etcd/releases/download",
    };
}

pub fn official(sites: &Sites, bin: &Path, version: &str) -> Result<(), Error> {
    let arch = architecture()?;
    fs::create_dir_all(bin)?;
    for name in KUBERNETES {
        let url = format!("{}/v{version}/bin/linux/{arch}/{name}", sites.kubernetes);
        let sum = run(curl().arg(format!("{url}.sha256")))?;
        fetch(&url, &bin.join(name), &sum)?;
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755))?;
    }
    let folder = format!("etcd-{ETCD}-linux-{arch}");
    let name = format!("{folder}.tar.gz");
    let sums = run(curl().arg(format!("{}/{ETCD}/SHA256SUMS", sites.etcd)))?;
    let sum = sums.lines().find(|line| line.ends_with(&name)).unwrap_or_default();
    let archive = bin.join(&name);
    fetch(&format!("{}/{ETCD}/{name}", sites.etcd), &archive, sum)?;
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(&archive).arg("-C").arg(bin).arg("--strip-components=1");
    run(tar.arg(format!("{folder}/etcd")))?;
    Ok(fs::remove_file(archive)?)
}

fn architecture() -> Result<&'static str, Error> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => Err(Error::Programs(format!("Kubernetes releases no servers for {OS} on {ARCH}"))),
    }
}

fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "2"]);
    curl
}

/// `published` is a line of a checksum file.
fn fetch(url: &str, to: &Path, published: &str) -> Result<(), Error> {
    run(curl().arg("--output").arg(to).arg(url))?;
    if published.split_whitespace().next() != Some(&sha256(&fs::read(to)?)) {
        fs::remove_file(to)?;
        return Err(Error::Programs(format!("{url} does not match its published checksum")));
    }
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installs_from_a_release_site_and_rejects_a_changed_file() {
        let site = tempfile::tempdir().unwrap();
        let (root, arch) = (site.path(), architecture().unwrap());
        let programs = root.join(format!("v1.2.3/bin/linux/{arch}"));
        let folder = format!("etcd-{ETCD}-linux-{arch}");
        for path in [&programs, &root.join(ETCD), &root.join(&folder)] {
            fs::create_dir_all(path).unwrap();
        }
        for name in KUBERNETES {
            fs::write(programs.join(name), name).unwrap();
            fs::write(programs.join(format!("{name}.sha256")), sha256(name.as_bytes())).unwrap();
        }
        fs::write(root.join(&folder).join("etcd"), "etcd").unwrap();
        let archive = root.join(format!("{ETCD}/{folder}.tar.gz"));
        run(Command::new("tar").current_dir(root).arg("-czf").arg(&archive).arg(&folder)).unwrap();
        let sums = format!("00  other\n{}  {folder}.tar.gz\n", sha256(&fs::read(archive).unwrap()));
        fs::write(root.join(ETCD).join("SHA256SUMS"), sums).unwrap();

        let url = format!("file://{}", root.display());
        let (sites, bin) = (Sites { kubernetes: &url, etcd: &url }, root.join("bin"));
        official(&sites, &bin, "1.2.3").unwrap();
        for name in KUBERNETES.into_iter().chain(["etcd"]) {
            assert_eq!(fs::read_to_string(bin.join(name)).unwrap(), name);
        }

        fs::write(programs.join("kubectl"), "changed").unwrap();
        let error = official(&sites, &bin, "1.2.3").unwrap_err().to_string();
        assert!(error.contains("kubectl does not match"), "{error}");
        assert!(!bin.join("kubectl").exists());
    }
}
