//! What loading and configuring UCX does, and does not do, to a process.

use libtest_mimic::Trial;
use pml::backend::Backend;
use pml::bootstrap::Placement;
use pml::{Fabric, FabricKind};

use crate::config::from_bytes;
use crate::harness::{needing, tests};
use crate::{fresh, has_ucx, loopback};

fn signal_handling() -> (Vec<(usize, i32)>, usize) {
    // SAFETY: the calls only fill in the structs, for which zero is valid.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut stack);
        let handlers = (1..32).map(|signal| {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            (action.sa_sigaction, action.sa_flags & (libc::SA_SIGINFO | libc::SA_ONSTACK))
        });
        (handlers.collect(), stack.ss_sp as usize)
    }
}

pub(crate) fn play(role: &str) {
    pml::log_to_stderr().unwrap();
    let before = signal_handling();
    let config =
        if role.is_empty() { loopback() } else { format!("ucx.devices = ['lo']\n{role}").parse().unwrap() };
    let transports =
        Fabric::open(FabricKind::Ucx, &config, Placement::first_of(1)).unwrap().description().transports;
    println!("signals kept: {}; transports: {}", signal_handling() == before, transports.join(" "));
}

fn signal_handling_stays_as_it_was_unless_the_site_asks() {
    assert!(fresh("", &[]).contains("signals kept: true"));
    assert!(fresh("", &[("UCX_DEBUG_SIGNO", "SIGHUP")]).contains("signals kept: false"));
}

fn the_sites_variables_work_and_the_configuration_overrides_them() {
    assert!(fresh("", &[("UCX_TLS", "tcp")]).ends_with("transports: tcp/lo\n"));
    assert!(
        fresh("ucx.transports = ['posix']", &[("UCX_TLS", "tcp")]).ends_with("transports: posix/memory\n")
    );
    assert!(
        fresh("ucx.options.ucx_tls = 'sysv'", &[("UCX_TLS", "tcp")]).ends_with("transports: sysv/memory\n")
    );
}

fn the_log_goes_to_tracing() {
    let noisy = |filter| {
        fresh("", &[("UCX_LOG_LEVEL", "debug"), ("PML_LOG", filter)])
            .lines()
            .filter(|line| line.contains("DEBUG ucx: "))
            .count()
    };
    assert!(noisy("ucx=debug") > 10 && noisy("warn") == 0);
}

fn a_setting_that_ucx_refuses_is_named_with_its_line() {
    for (setting, named) in
        [("NO_SUCH_THING = 1", "NO_SUCH_THING=1"), ("RNDV_THRESH = 'soon'", "RNDV_THRESH=soon")]
    {
        let config =
            from_bytes(format!("[ucx]\ndevices = ['lo']\n[ucx.options]\n{setting}").as_bytes()).unwrap();
        let message =
            Fabric::open(FabricKind::Ucx, &config, Placement::first_of(1)).err().unwrap().to_string();
        assert!(message.contains("toml, line 4") && message.contains(named), "{message}");
    }
}

fn a_transport_that_is_absent_is_named() {
    let config = "[ucx]\ndevices = ['lo']\ntransports = ['carrier_pigeon']".parse().unwrap();
    let message = Fabric::open(FabricKind::Ucx, &config, Placement::first_of(1)).err().unwrap().to_string();
    assert!(message.contains("carrier_pigeon"), "{message}");
}

pub(crate) fn trials() -> Vec<Trial> {
    let trials = tests![
        signal_handling_stays_as_it_was_unless_the_site_asks,
        the_sites_variables_work_and_the_configuration_overrides_them,
        the_log_goes_to_tracing,
        a_setting_that_ucx_refuses_is_named_with_its_line,
        a_transport_that_is_absent_is_named,
    ];
    trials.into_iter().map(|trial| needing("ucx", has_ucx(), trial)).collect()
}
