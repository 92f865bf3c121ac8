package anthropicsessions

import "github.com/turnbook/turnbook/pkg/internal/config"

// environmentFor returns the name and the setup of an agent's sandbox. It has no network, unless the agent has opted in
// to more.
func environmentFor(bypass config.Bypass) (name string, setup object) {
	const prefix = agentName + "-"
	cloud := func(networking object) object { return object{"type": "cloud", "networking": networking} }
	switch {
	case bypass.Environment == "cloud" || opensForWebTools(bypass):
		return prefix + "cloud", cloud(object{"type": "unrestricted"})
	case bypass.Environment != "":
		return prefix + bypass.Environment, object{"type": bypass.Environment}
	case len(bypass.DirectMCP) > 0:
		return prefix + "mcp-only", cloud(object{"type": "limited", "allow_mcp_servers": true})
	default:
		return prefix + "sealed", cloud(object{"type": "limited", "allow_mcp_servers": false})
	}
}

// opensForWebTools reports whether the network is open only for the sake of the web tools, which reach no host that the
// sandbox cannot. Without bash, nothing else in the sandbox can use it.
func opensForWebTools(bypass config.Bypass) bool {
	return bypass.Environment == "" && bypass.HasWebTools() && !bypass.HasShell()
}
