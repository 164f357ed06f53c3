//! The man page and the completions, read by the programs that they are for.

use pitchin_tests::lab::Lab;

#[test]
fn bash_completes_commands_options_and_values() {
    let laptop = Lab::new().node("laptop");
    let complete = |line: &str| {
        let script = format!(
            r#"source <(pitchin completions bash)
            COMP_WORDS=({line}) COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _pitchin pitchin "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[*]}}""#
        );
        laptop.sh(&script).ok().text()
    };
    assert_eq!(complete("pitchin commu"), "community");
    assert_eq!(complete("pitchin run --giti"), "--gitignore");
    assert_eq!(complete("pitchin run --isolation v"), "vm");
    assert_eq!(complete("pitchin keyring rec"), "recover");
    assert_eq!(complete("pitchin nod"), "");
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        laptop.run(["completions", shell]).ok().prints("gitignore");
    }
    laptop.run(["completions", "csh"]).exits(2).says("bash");
    assert!(!laptop.home().exists());
}

#[test]
fn groff_sets_the_man_page_without_a_warning() {
    let laptop = Lab::new().node("laptop");
    let page = laptop.sh("pitchin man | groff -man -ww -Tutf8 -P-cbou -rLL=120n").ok();
    assert_eq!(page.stderr, "");
    page.prints("pitchin community invite")
        .prints("-f, --file <SRC[:DEST]>")
        .prints("echo 'source <(pitchin completions bash)' >>~/.bashrc")
        .prints("EXIT STATUS");
    assert!(!laptop.home().exists());
}
