//! `pitchin mcp install`.

use pitchin_tests::lab::Lab;
use serde_json::{Value, json};

use super::text;

#[test]
fn each_client_gets_a_command_that_serves_this_home() {
    let desk = Lab::new().user_node("desk");
    for (client, file, servers) in [
        ("claude-code", ".claude.json", "mcpServers"),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers"),
        ("cursor", ".cursor/mcp.json", "mcpServers"),
        ("vscode", ".config/Code/User/mcp.json", "servers"),
    ] {
        desk.run(["mcp", "install", client]).ok().prints(file);
        let settings: Value = desk.read(format!("../user/{file}")).parse().unwrap();
        let entry = &settings[servers]["pitchin"];
        assert_eq!(entry["args"], json!(["mcp", "--home", desk.home()]));
        assert!(entry["env"]["DOCKER_HOST"].is_string());
        desk.sh(&format!("env -i {} mcp --home {}", text(&entry["command"]), entry["args"][2]))
            .ok();
    }
    desk.run(["mcp", "install", "emacs"]).exits(2).says("codex");
}

#[test]
fn the_rest_of_a_clients_file_stays_as_it_was() {
    let desk = Lab::new().user_node("desk");
    let json = "\u{feff}{\r\n\t// mine\r\n\t\"z\": 1.10,\r\n\t\"servers\": {\r\n\t\t\"a\": { \"url\": \"x\" },\r\n\t},\r\n}\r\n";
    let toml = "# mine\nmodel   = 'x'\n\n[mcp_servers.a]\ncommand = \"a\" # kept\n";
    for (client, file, old) in
        [("vscode", ".config/Code/User/mcp.json", json), ("codex", ".codex/config.toml", toml)]
    {
        desk.write(client, old);
        let link = format!("mkdir -p $(dirname ~/{file}) && ln -s $PWD/{client} ~/{file}");
        desk.sh(&format!("{link} && chmod 640 {client} && pitchin mcp install {client}")).ok();
        let new = desk.read(client);
        let start = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
        assert!(
            new.ends_with(&old[start..]) && new.contains("pitchin") && new.contains("--home"),
            "{new}"
        );
        desk.sh(&format!("pitchin mcp install {client} && stat -c %a {client}")).ok().prints("640");
        assert_eq!(desk.read(client), new);
    }
    for broken in ["{ \"mcpServers\": ", "[]", "{ \"mcpServers\": 1 }"] {
        desk.write("../user/.claude.json", broken);
        desk.run(["mcp", "install", "claude-code"]).exits(125).says(".claude.json");
        assert_eq!(desk.read("../user/.claude.json"), broken);
    }
}
