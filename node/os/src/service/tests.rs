use super::*;

#[test]
fn each_manager_is_given_odd_paths_as_they_are() {
    let launch = Launch {
        program: "/opt/50% <a> & b/pitchin".into(),
        home: "/srv/$USER's %h".into(),
        env: vec![("PATH", r#"/a "b"\c:$d"#.into())],
    };
    let definitions = [
        systemd::unit(&launch, false).unwrap(),
        systemd::unit(&launch, true).unwrap(),
        launchd::plist(&launch, "pitchin"),
        sign_in::script(&launch).replace('\r', ""),
    ];
    insta::assert_snapshot!(definitions.join("\n========\n"));
}

#[test]
fn a_path_that_could_add_a_line_is_refused() {
    let service = Service::of(Path::new("/srv/a\nExecStartPre=b")).unwrap();
    let refusal = service.definition(Path::new("/bin/pitchin")).unwrap_err();
    assert!(refusal.to_string().contains("not plain text"), "{refusal}");
}
