//! `holdfast sandbox`, as a user runs it.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{HOLDFAST, until};

/// How many processes run in the folder, or name it in their arguments.
fn processes_of(folder: &Path) -> usize {
    let belongs = |process: &Path| {
        let arguments = std::fs::read(process.join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains(folder.to_str().unwrap())
            || process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter(|entry| belongs(&entry.path())).count()
}

#[tokio::test]
async fn it_prints_a_kubeconfig_and_leaves_no_process_however_it_ends() {
    for signal in [Signal::INT, Signal::KILL] {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("a sandbox");
        let mut command = Command::new(HOLDFAST);
        command
            .args(["sandbox", "--dir"])
            .arg(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut sandbox = command.kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(sandbox.stdout.take().unwrap()).lines().next_line().await;
        let kubeconfig = line.unwrap().unwrap();
        let status =
            Command::new(HOLDFAST).arg("status").env("KUBECONFIG", kubeconfig).output().await;
        assert!(String::from_utf8_lossy(&status.unwrap().stdout).contains("No pod holds a node."));
        assert!(processes_of(&folder) >= 6);

        kill_process(Pid::from_raw(sandbox.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert_eq!(sandbox.wait().await.unwrap().success(), signal == Signal::INT);
        until("every process is gone", async || processes_of(&folder) == 0).await;
    }
}
