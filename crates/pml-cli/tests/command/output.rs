//! What `pml run` does with its ranks' output.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use libtest_mimic::Trial;

use crate::harness::tests;
use crate::{PML, expect, limited, pml};

fn lines_stay_whole_and_can_be_labelled() {
    let script =
        r#"for i in $(seq 300); do printf "$PMI_RANK"; printf " $i"; printf " $PMI_RANK\n" >&2; done"#;
    let mut command = limited("sh");
    command.args(["-c", r#""$0" run -n 11 --label sh -c "$1" 2>&1"#, PML, script]);
    let text = expect(&mut command, 0, &[]);
    for rank in 0..11 {
        let theirs = text.lines().filter_map(|line| line.strip_prefix(&format!("[{rank:2}] ")));
        assert!(theirs.eq((1..=300).map(|step| format!("{rank} {step} {rank}"))), "{text}");
    }
}

fn a_killed_ranks_last_words_come_before_the_verdict() {
    let script = "[ $PMI_RANK = 0 ] || { seq 100000; printf unfinished; kill -KILL $$; } >&2";
    let text = expect(
        &mut pml(&["run", "-n", "2", "sh", "-c", script]),
        137,
        &["\n100000\nunfinished\npml: rank 1 failed"],
    );
    assert_eq!(text.lines().count(), 100_002);
}

fn a_prompt_is_shown_before_its_line_has_ended() {
    let script = r#"[ $PMI_RANK = 1 ] || { printf 'size? '; read size; echo "$size it is"; }"#;
    let mut launcher = pml(&["run", "-n", "2", "sh", "-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut prompt = [0; 6];
    launcher.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    launcher.stdin.take().unwrap().write_all(b"8\n").unwrap();
    assert_eq!([&prompt[..], &launcher.wait_with_output().unwrap().stdout].concat(), b"size? 8 it is\n");
}

fn ranks_write_to_a_terminal_only_if_the_launcher_does() {
    let job = format!("'{PML}' run -n 2 sh -c '[ -t 1 ] && echo terminal || echo pipe'");
    assert_eq!(
        expect(limited("script").args(["-qec", &job, "/dev/null"]), 0, &[]),
        "terminal\r\nterminal\r\n"
    );
    assert_eq!(expect(limited("sh").args(["-c", &job]), 0, &[]), "pipe\npipe\n");
}

fn output_that_cannot_be_written_ends_the_job() {
    let mut launcher =
        pml(&["run", "-n", "2", "yes"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(BufReader::new(launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "y");
    assert_eq!(launcher.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
    let full = r#""$0" run -n 2 echo results >/dev/full"#;
    expect(limited("sh").args(["-c", full, PML]), 1, &["cannot write the ranks' output: No space left"]);
}

fn a_signal_ends_the_job_though_nobody_reads_its_output() {
    let script = "head -c 1000000 /dev/zero | tr '\\0' '\\n' & sleep 0.3; kill -TERM $PPID; wait";
    let mut launcher = pml(&["run", "-n", "2", "sh", "-c", script])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(launcher.wait().unwrap().code(), Some(128 + libc::SIGTERM));
}

pub(crate) fn trials() -> Vec<Trial> {
    tests![
        a_signal_ends_the_job_though_nobody_reads_its_output,
        lines_stay_whole_and_can_be_labelled,
        a_killed_ranks_last_words_come_before_the_verdict,
        a_prompt_is_shown_before_its_line_has_ended,
        ranks_write_to_a_terminal_only_if_the_launcher_does,
        output_that_cannot_be_written_ends_the_job,
    ]
}
