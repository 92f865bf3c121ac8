package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	// MaxFileBytes bounds a config file.
	MaxFileBytes = 1 << 20
	day          = 24 * time.Hour
)

// Load reads and checks a config file. If the file is wrong, the error is Problems.
func Load(path string) (*Config, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return Parse(path, content)
}

// readFile reads no more than shows that a file is too large.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
}

// Parse checks a config. The file's name is only for messages.
func Parse(file string, content []byte) (*Config, error) {
	top := Place{File: file, Line: 1}
	root, problem := parseYAML(top, content, "declare a provider and an agent")
	if root == nil {
		return nil, Problems{problem}
	}
	c := &Config{
		Providers: map[string]Provider{}, Tools: map[string]Tool{}, MCPServers: map[string]MCPServer{},
		Agents: map[string]Agent{}, Prices: map[string]usage.Price{}, Notify: map[string]Target{},
		Schedules: map[string]Schedule{},
		Runtime:   defaultRuntime,
		tenancy:   tenancy{restricted: map[declaration][]string{}},
		budgets:   budgets{ofTenant: map[string]usage.MonthBudgets{}},
	}
	var problems Problems
	var agents, schedules *field
	field{top, root, &problems}.object(keys{
		"providers":       func(f field) { f.entries(c.readProvider) },
		"tools":           func(f field) { f.entries(c.readTool) },
		"mcp_servers":     func(f field) { f.entries(c.readMCPServer) },
		"notify":          func(f field) { f.entries(c.readTarget) },
		"redact":          c.readRedaction,
		"retired_secrets": c.readRetiredSecrets,
		"prices":          func(f field) { f.entries(c.readPrice) },
		"runtime":         c.readRuntime,
		"retention":       c.readRetention,
		"cors":            func(f field) { f.object(keys{"origins": func(f field) { f.items(c.readOrigin) }}, "origins") },
		"log":             c.readLog,
		"traces":          c.readTraces,
		"budget":          c.readBudget,
		"tenants":         func(f field) { f.entries(c.readTenant) },
		"schedules":       func(f field) { schedules = &f },
		"agents":          func(f field) { agents = &f },
	}, "providers", "agents")
	// Agents are read last, wherever they are in the file, because they refer to the other sections.
	if agents != nil {
		written := map[string]field{}
		agents.entries(func(name string, f field) {
			written[name] = f
			c.Agents[name] = c.readAgent(name, f)
		})
		for _, name := range names(written) {
			c.checkCalledAgents(c.Agents[name], written[name])
		}
		if len(c.Agents) == 0 && agents.node.Kind == yaml.MappingNode {
			agents.fail("there is no agent; declare one")
		}
	}
	problems = slices.Concat(
		problems, c.checkMCPNames(), c.checkToolCounts(), c.checkSessionServers(), c.checkStrictHasBudget(),
		c.checkAgentTools(),
	)
	c.makeViews()
	if schedules != nil {
		schedules.entries(c.readSchedule)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return c, nil
}

var yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

func parseYAML(at Place, content []byte, ifEmpty string) (*yaml.Node, Problem) {
	if len(content) > MaxFileBytes {
		return nil, at.Problem("the file is over the limit of 1 MiB; shorten it")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, at.Problem("the file is empty; %s", ifEmpty)
		case errors.Is(err, io.EOF):
			return root, Problem{}
		case err != nil:
			cause := err.Error()
			if match := yamlError.FindStringSubmatch(cause); match != nil {
				line, _ := strconv.Atoi(match[1])
				at.Line = max(line, 1)
				cause = match[2]
			}
			return nil, at.Problem(
				`this is not valid YAML (%s); save it as UTF-8, indent with spaces, and quote text that holds ": " or "#"`,
				cause,
			)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			at.Line = document.Line
			return nil, at.Problem("a second YAML document starts here; remove the --- line")
		default:
			root = document.Content[0]
		}
	}
}

var webOrigin = regexp.MustCompile(`^(\*|[a-z][a-z0-9+.-]*://(\*\.)?[a-z0-9._\[\]:-]+)$`)

// readOrigin reads a CORS origin, and normalizes it to the form that a browser sends.
func (c *Config) readOrigin(f field) {
	origin := strings.ToLower(strings.TrimSuffix(f.text(), "/"))
	if !webOrigin.MatchString(origin) {
		f.fail("this is not an origin; write a scheme and a host with no path, such as https://app.example.com")
	}
	for scheme, port := range map[string]string{"https://": ":443", "http://": ":80"} {
		if strings.HasPrefix(origin, scheme) {
			origin = strings.TrimSuffix(origin, port)
		}
	}
	c.Origins = append(c.Origins, origin)
}

// readRetention refuses minutes. Someone who writes 3m may mean months, and would lose the sessions almost at once.
func (c *Config) readRetention(f field) {
	if strings.HasSuffix(f.node.Value, "m") {
		f.fail("%q would be minutes, not months; write days, such as 90d, or hours or seconds", f.node.Value)
		return
	}
	c.Retention = f.duration(time.Second, 3650*day)
}
