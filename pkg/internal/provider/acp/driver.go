package acp

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// Driver runs turns for one ACP provider.
type Driver struct {
	provider.Program
	Pool *Pool
}

var _ provider.ChildDriver = Driver{}

// checkpoint is what the driver remembers between turns. It is committed together with the saved files.
type checkpoint struct {
	// Open is the turn whose prompt was sent, and whose end the agent's own session may lack. A clean save clears it.
	Open string `json:"open,omitzero"`
	// Session is the agent's id for the session, and Child the process that last held it.
	Session string `json:"session,omitzero"`
	Child   string `json:"child,omitzero"`
}

var folders = []string{provider.HomeFolder, provider.WorkFolder, provider.TempFolder}

// Run takes a whole turn.
func (d Driver) Run(ctx context.Context, turn provider.Turn, host provider.ChildHost) (*provider.End, error) {
	at, err := provider.ParseCheckpoint[checkpoint](turn.Checkpoint)
	if err != nil {
		return nil, err
	}
	if at.Open == turn.ID {
		return provider.Exited(
			"the agent was lost in the middle of the turn; the prompt is not sent again, since it may have had effects",
		), nil
	}
	if at.Open != "" {
		at = checkpoint{}
	}
	r := newRun(turn, host)
	isNew, err := d.prepare(ctx, r, at)
	if err == nil {
		return r.prompt(ctx, d.Pool, isNew)
	}
	if r.process == nil {
		return nil, err
	}
	defer r.stop()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, r.failed(err)
}

// prepare gives a run its child, with a session that is ready for the prompt. It reports whether that session is empty.
func (d Driver) prepare(ctx context.Context, r *run, at checkpoint) (isNew bool, err error) {
	asked := r.turn.Child
	r.process = d.warm(r, at)
	isCold := r.process == nil
	var request sdk.NewSessionRequest
	if isCold {
		request, err = d.launch(ctx, r)
	}
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, d.Child.StartTimeout, provider.SlowStart(d.Child.StartTimeout))
	defer cancel()
	if isCold {
		isNew, err = r.open(ctx, request, at.Session)
		if err != nil {
			return false, err
		}
	} else if r.asOf.SettingsSeq == asked.SettingsSeq {
		return false, nil
	}
	r.asOf = asked
	if err := r.configure(ctx, r.turn.Agent.Model, asked.Settings, r.takeEarly); err != nil {
		return false, err
	}
	if err := r.setEffort(ctx, r.turn.Agent.ReasoningEffort, asked.Settings, r.takeEarly); err != nil {
		return false, err
	}
	if r.options != nil {
		r.host.Emit(event.AgentConfigOptions{Options: r.options})
	}
	return isNew, nil
}

// warm returns the session's idle child, if nothing has happened to the session without it.
func (d Driver) warm(r *run, at checkpoint) *process {
	p := d.Pool.take(r.turn.Session)
	if p == nil {
		return nil
	}
	select {
	case <-p.exited:
		r.host.Emit(p.exit)
	default:
		if p.nonce == at.Child && p.asOf.UnloadedSeq == r.turn.Child.UnloadedSeq && p.secretsAre(d.Secrets) {
			return p
		}
	}
	p.stop()
	return nil
}

// secretsAre reports whether the child was started with these secrets. It ignores the token of the child's own tool
// server, which comes last.
func (p *process) secretsAre(secrets []string) bool {
	return len(p.Secrets) >= len(secrets) && slices.Equal(p.Secrets[:len(secrets)], secrets)
}

// launch starts a child in the session's scratch directory, and returns the request that opens a session there.
func (d Driver) launch(ctx context.Context, r *run) (request sdk.NewSessionRequest, err error) {
	request.McpServers = []sdk.McpServer{}
	request.Cwd, request.AdditionalDirectories, err = d.directories(r.turn)
	if err != nil {
		return request, err
	}
	files, err := r.host.LoadFiles()
	if err != nil {
		return request, err
	}
	dir, err := d.Pool.takeDir(ctx, r.turn.Session)
	if err != nil {
		return request, err
	}
	request.Cwd = cmp.Or(request.Cwd, filepath.Join(dir.Path, provider.WorkFolder))
	toolServerToken := rand.Text()
	d.Secrets = append(slices.Clip(d.Secrets), toolServerToken)
	if files != nil {
		err = dir.Unpack(files)
	}
	if err == nil {
		r.process, err = start(d.Program, dir, request.Cwd)
	}
	if err != nil {
		dir.Remove()
	}
	return request, err
}

// open gives a child that has just started its tools and its session. It reports whether that session is empty.
func (r *run) open(ctx context.Context, request sdk.NewSessionRequest, earlier string) (isNew bool, err error) {
	if err := r.initialize(ctx, r.takeEarly); err != nil {
		return false, err
	}
	if tools := r.turn.Agent.Tools; len(tools) > 0 {
		if !r.capabilities.McpCapabilities.Http {
			return false, provider.Misconfigured(
				"the agent cannot reach MCP servers over HTTP, so it cannot be given tools; take them from its definition",
			)
		}
		r.tools, err = serveTools(ctx, r.process, tools, r.Secrets[len(r.Secrets)-1])
		if err != nil {
			return false, err
		}
		request.McpServers = append(request.McpServers, r.tools.address)
	}
	answer, loaded, err := r.openSession(ctx, earlier, request, r.takeEarly)
	if err != nil {
		return false, err
	}
	return !loaded, r.announce(answer, loaded)
}

// directories resolves the turn's directories, and checks that the provider allows them. It follows symbolic links,
// which the check at the session's opening could not do.
func (d Driver) directories(turn provider.Turn) (cwd string, additional []string, _ error) {
	for i, asked := range append([]string{turn.Workspace.Cwd}, turn.Workspace.AdditionalDirectories...) {
		if asked == "" {
			continue
		}
		allowed := d.Child.Root(turn.Session.Tenant, asked)
		root, rootErr := filepath.EvalSymlinks(allowed)
		real, err := filepath.EvalSymlinks(asked)
		below, _ := filepath.Rel(root, real)
		info, _ := os.Stat(real)
		inside := allowed != "" && rootErr == nil && err == nil && filepath.IsLocal(below)
		isDir := info != nil && info.IsDir()
		if !inside || !isDir {
			return "", nil, provider.Misconfigured(
				"%q is not a directory within the provider's directories; create it, or open another session",
				asked,
			)
		}
		if i == 0 {
			cwd = real
		} else {
			additional = append(additional, real)
		}
	}
	return cwd, additional, nil
}

// Probe starts the agent, opens a session, and ends it again.
func (d Driver) Probe(ctx context.Context) (provider.Health, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, d.Child.StartTimeout, provider.SlowStart(d.Child.StartTimeout))
	defer cancel()
	dir, err := d.Pool.scratch.Take(ctx, "probe-"+rand.Text(), folders...)
	if err != nil {
		return provider.Health{}, provider.Retryable("no scratch directory could be made")
	}
	defer dir.Remove()
	request := sdk.NewSessionRequest{Cwd: filepath.Join(dir.Path, provider.WorkFolder), McpServers: []sdk.McpServer{}}
	p, err := start(d.Program, dir, request.Cwd)
	if err != nil {
		return provider.Health{}, err
	}
	defer p.end()
	err = p.initialize(ctx, decline)
	if err == nil {
		_, _, err = p.openSession(ctx, "", request, decline)
	}
	if err != nil {
		return provider.Health{}, p.explain(err)
	}
	_, models := p.models()
	return provider.Health{AgentIdentity: p.identity, Options: p.options, Models: models}, nil
}
