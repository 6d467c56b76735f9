//! A real machine under QEMU: Debian 12 with systemd and logind, on the lab's bridge.

mod node;

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::net::{self, HOST_IP};
use crate::process::{self, Process, Signal};
use crate::wait::{progress, secs};

const EXEC_PORT: u16 = 7777;

pub struct Vm {
    name: String,
    /// The last byte of its address, and the third of its pods'.
    number: u8,
    qemu: Process,
    dir: TempDir,
}

impl Vm {
    /// Boots a fresh copy of the disk, with `name` as its host name. It runs neither the kubelet
    /// nor nginx until asked to.
    pub async fn boot(name: &str) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(10);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        net::bridge().await;
        net::ip(&format!("tuntap add lab-tap{number} mode tap")).await;
        net::ip(&format!(
            "link set lab-tap{number} master {} up",
            net::BRIDGE
        ))
        .await;
        let dir = TempDir::new().unwrap();
        let mut copy = Command::new("cp");
        process::run(
            copy.arg("--sparse=always")
                .arg(guest_file("root.img"))
                .arg(dir.path()),
        )
        .await;
        let vm = Self {
            qemu: start_qemu(name, number, dir.path()),
            name: name.into(),
            number,
            dir,
        };
        vm.wait_booted().await;
        vm
    }

    /// Boots the same disk again, after a power-off, a reboot or a kill.
    pub async fn boot_again(&mut self) {
        assert!(!self.qemu.is_running(), "the VM is still running");
        self.qemu = start_qemu(&self.name, self.number, self.dir.path());
        self.wait_booted().await;
    }

    async fn wait_booted(&self) {
        let title = if has_kvm() {
            "Booting the VM"
        } else {
            "Booting the VM, under emulation"
        };
        progress(title, self.qemu.wait_for_log("lab: booted", secs(180))).await;
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ip(&self) -> String {
        address(self.number)
    }

    /// Runs a bash script as root, with `input` on its standard input. Gives its status and output.
    pub async fn try_exec(&self, script: &str, input: &[u8]) -> (i32, String) {
        let (ip, request) = (self.ip(), [script.as_bytes(), b"\0", input].concat());
        let exchange = tokio::task::spawn_blocking(move || exchange(&ip, &request, secs(120)));
        let reply = exchange
            .await
            .unwrap()
            .unwrap_or_else(|error| panic!("cannot run `{script}` in the VM: {error}"));
        let (output, status) = reply
            .rsplit_once('\0')
            .unwrap_or_else(|| panic!("`{script}` was cut short: {reply}"));
        (status.parse().unwrap(), output.into())
    }

    async fn exec_with(&self, script: &str, input: &[u8]) -> String {
        let (status, output) = self.try_exec(script, input).await;
        assert_eq!(status, 0, "`{script}` failed in the VM:\n{output}");
        output
    }

    /// Runs a bash script to a successful end, and gives its output.
    pub async fn exec(&self, script: &str) -> String {
        self.exec_with(script, b"").await
    }

    pub async fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.exec_with(
            &format!("install -D -m 644 /dev/null {path}; cat >{path}"),
            content.as_ref(),
        )
        .await;
    }

    pub async fn copy_in(&self, from: &Path, to: &str) {
        self.write(to, std::fs::read(from).unwrap()).await;
    }

    /// logind's `InhibitDelayMaxUSec`.
    pub async fn shutdown_limit(&self) -> Duration {
        let manager =
            "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager";
        let reply = self
            .exec(&format!(
                "busctl get-property {manager} InhibitDelayMaxUSec"
            ))
            .await;
        Duration::from_micros(reply.trim().trim_start_matches("t ").parse().unwrap())
    }

    /// Gives the moment just before the press.
    pub async fn press_power_button(&self) -> Instant {
        let at = Instant::now();
        self.monitor("system_powerdown").await;
        at
    }

    /// Freezes the machine for `time`, with its clocks: it wakes unaware that time has passed.
    pub async fn freeze(&self, time: Duration) {
        self.monitor("stop").await;
        tokio::time::sleep(time).await;
        self.monitor("cont").await;
    }

    async fn monitor(&self, command: &str) {
        let exchange = async {
            let mut monitor = UnixStream::connect(self.dir.path().join("monitor")).await?;
            monitor.write_all(format!("{command}\n").as_bytes()).await?;
            monitor.shutdown().await?;
            monitor.read_to_end(&mut Vec::new()).await
        };
        timeout(secs(30), exchange)
            .await
            .expect("QEMU's monitor to answer")
            .expect("QEMU's monitor");
    }

    /// Waits until logind's delay is over and systemd starts to stop units, and gives that moment.
    pub async fn wait_shutdown_began(&self, bound: Duration) -> Instant {
        self.qemu
            .wait_for_log("lab: stopping units", bound)
            .await
            .at
    }

    /// Waits for a power-off or a reboot. Both end QEMU.
    pub async fn wait_off(&self, bound: Duration) {
        progress("Waiting for the VM to power off", self.qemu.succeed(bound)).await;
    }

    /// Freezes the machine. Its clock jumps ahead when it resumes.
    pub fn pause(&self) {
        self.qemu.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.qemu.signal(Signal::CONT);
    }

    /// Pulls the plug, as a Spot eviction does.
    pub fn kill(&self) {
        self.qemu.kill();
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        if std::thread::panicking() && self.qemu.is_running() {
            let script = b"journalctl -b -n 40 -o short-monotonic | cut -c -300; tail -n 20 /var/log/pods/*/*/*\0";
            let logs =
                exchange(&self.ip(), script, secs(15)).unwrap_or_else(|error| error.to_string());
            eprintln!("---- the VM's logs ----\n{}", logs.replace('\0', "\n"));
        }
    }
}

/// One request to the guest's `lab-exec`. It blocks, so that `drop` can use it.
fn exchange(ip: &str, request: &[u8], bound: Duration) -> io::Result<String> {
    let mut stream =
        TcpStream::connect_timeout(&SocketAddr::new(ip.parse().unwrap(), EXEC_PORT), bound)?;
    stream.set_read_timeout(Some(bound))?;
    stream.set_write_timeout(Some(bound))?;
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

fn address(number: u8) -> String {
    format!("{}.{number}", HOST_IP.rsplit_once('.').unwrap().0)
}

fn guest_file(name: &str) -> PathBuf {
    let dir = std::env::var_os("LAB_GUEST").expect("LAB_GUEST, which scripts/lab/isolate sets");
    let path = Path::new(&dir).join(name);
    assert!(
        path.exists(),
        "{} is missing: run scripts/lab/setup vm",
        path.display()
    );
    path
}

/// Some machines have the device but hide the CPU's support, and then it does not work.
fn has_kvm() -> bool {
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace()
        .any(|flag| flag == "vmx" || flag == "svm")
        && std::fs::File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}

fn start_qemu(name: &str, number: u8, dir: &Path) -> Process {
    // With `norandmaps`, the emulator translates a program once and not on each of its runs.
    let kernel_args = format!(
        "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 apparmor=0 selinux=0 mitigations=off net.ifnames=0 \
         norandmaps cryptomgr.notests tsc=reliable systemd.hostname={name} systemd.setenv=LAB_ADDRESS={} systemd.setenv=LAB_HOST={HOST_IP}",
        address(number)
    );
    let mut command = Command::new("qemu-system-x86_64");
    if has_kvm() {
        command.args(["-accel", "kvm"]);
    }
    // QEMU takes the first accelerator that starts.
    command.args([
        "-accel",
        "tcg",
        "-cpu",
        "qemu64,+rdrand,-svm",
        "-smp",
        "2",
        "-m",
        "2G",
    ]);
    command.args([
        "-nodefaults",
        "-no-reboot",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    command.args([
        "-monitor",
        &format!("unix:{}/monitor,server=on,wait=off", dir.display()),
    ]);
    command
        .arg("-kernel")
        .arg(guest_file("kernel"))
        .args(["-append", &kernel_args]);
    command.args(["-uuid", &crate::objects::system_uuid(name)]);
    command.arg("-initrd").arg(guest_file("initrd"));
    command.args([
        "-drive",
        &format!("id=root,if=none,format=raw,file={}/root.img", dir.display()),
    ]);
    command.args(["-device", "nvme,drive=root,serial=lab"]);
    command.args([
        "-netdev",
        &format!("tap,id=net,ifname=lab-tap{number},script=no,downscript=no"),
    ]);
    command.args([
        "-device",
        &format!("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{number:02x}"),
    ]);
    Process::spawn("the VM's console", &mut command).show_on_panic(15)
}
