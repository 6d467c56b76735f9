//! lastcall itself, with one more thread. Wine delivers no preshutdown notification, so that thread calls
//! the service's handler as Windows would, once the file `C:\preshutdown` exists.

#[cfg(windows)]
fn main() -> std::process::ExitCode {
    use windows_service::service::ServiceControl;

    if std::env::args().any(|word| word == "run") {
        std::thread::spawn(|| {
            while std::fs::remove_file(r"C:\preshutdown").is_err() {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            lastcall::os::service::handle(ServiceControl::Preshutdown);
        });
    }
    lastcall::cli::main()
}

#[cfg(not(windows))]
fn main() {}
