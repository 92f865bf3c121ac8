package copilot

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	sdk "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// This file opens, saves and closes a session in the runtime.

// savedLog is the session's log among its saved files.
var savedLog = filepath.Join(provider.HomeFolder, "events.jsonl")

// open creates the session, or resumes it from saved files. While it holds the session's scratch directory, no other
// worker can use the same session id.
func (r *run) open(ctx context.Context, files []byte) (err error) {
	r.dir, err = provider.TakeSessionDir(ctx, r.runtimes.scratch, r.turn.Session, provider.HomeFolder, provider.WorkFolder)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.Child.StartTimeout)
	defer cancel()
	if files != nil {
		if err := r.dir.Unpack(files); err != nil {
			return err
		}
	}
	// A log names its session, and the runtime goes on writing it under that name.
	r.id = r.at.Session
	if r.id == "" {
		r.id = strings.ToLower(rand.Text())
	}
	settings := r.settings()
	if r.at.Session == "" {
		r.session, err = r.client.CreateSession(ctx, &sdk.SessionConfig{
			SessionID:             r.id,
			Model:                 settings.Model,
			ReasoningEffort:       settings.ReasoningEffort,
			Provider:              settings.Provider,
			SystemMessage:         settings.SystemMessage,
			Streaming:             settings.Streaming,
			Tools:                 settings.Tools,
			AvailableTools:        settings.AvailableTools,
			WorkingDirectory:      settings.WorkingDirectory,
			InfiniteSessions:      settings.InfiniteSessions,
			LargeOutput:           settings.LargeOutput,
			ModelCapabilities:     settings.ModelCapabilities,
			DisabledMCPServers:    settings.DisabledMCPServers,
			GitHubToken:           settings.GitHubToken,
			EnableManagedSettings: settings.EnableManagedSettings,
			OnEvent:               settings.OnEvent,
			OnPermissionRequest:   settings.OnPermissionRequest,
		})
		return r.requestError(ctx, err)
	}
	log := r.logFile(r.id)
	mkdirErr := os.MkdirAll(filepath.Dir(log), 0o700)
	renameErr := os.Rename(filepath.Join(r.dir.Path, savedLog), log)
	if err := errors.Join(mkdirErr, renameErr); err != nil {
		return err
	}
	r.session, err = r.client.ResumeSession(ctx, r.id, settings)
	if failed, ok := errors.AsType[*provider.Error](r.requestError(ctx, err)); ok && !failed.Retryable {
		slog.WarnContext(ctx, "a saved session could not be resumed", telemetry.Content("message", failed.Message))
		return &provider.Lost{Reason: "Copilot's runtime could not resume the saved session", Begun: r.at.Pending != nil}
	} else if ok {
		return failed
	}
	return nil
}

func (r *run) settings() *sdk.ResumeSessionConfig {
	agent := *r.turn.Agent
	settings := &sdk.ResumeSessionConfig{
		Model:               agent.Model,
		ReasoningEffort:     agent.ReasoningEffort,
		Provider:            r.endpoint(agent),
		Streaming:           new(true),
		ContinuePendingWork: new(true),
		SystemMessage: &sdk.SystemMessageConfig{
			Mode:    "replace",
			Content: cmp.Or(agent.Instructions, "You are a helpful assistant."),
		},
		WorkingDirectory: filepath.Join(r.dir.Path, provider.WorkFolder),
		AvailableTools:   append([]string{"custom:*"}, builtins(agent.Bypass)...),
		InfiniteSessions: &sdk.InfiniteSessionConfig{Enabled: new(true)},
		// The runtime would put a large result in a file, which a model without built-in tools cannot read.
		LargeOutput: &sdk.LargeToolOutputConfig{Enabled: new(false)},
		OnEvent: func(event sdk.SessionEvent) {
			select {
			case r.events <- event:
			case <-r.closed:
			}
		},
		// The question is also an event, and is answered from there, perhaps by another worker.
		OnPermissionRequest: func(sdk.PermissionRequest, sdk.PermissionInvocation) (rpc.PermissionDecision, error) {
			return &rpc.PermissionDecisionNoResult{}, nil
		},
	}
	if r.token != "" {
		settings.GitHubToken = r.token
		settings.EnableManagedSettings = new(true)
		settings.DisabledMCPServers = []string{"github-mcp-server"}
	} else {
		// The runtime assumes that an unknown model cannot see images, and would drop them from results.
		settings.ModelCapabilities = &sdk.ModelCapabilitiesOverride{
			Supports: &sdk.ModelCapabilitiesOverrideSupports{Vision: new(true)},
			Limits: &sdk.ModelCapabilitiesOverrideLimits{
				Vision: &sdk.ModelCapabilitiesOverrideLimitsVision{MaxPromptImages: new(int64(20))},
			},
		}
	}
	for _, tool := range agent.Tools {
		settings.Tools = append(settings.Tools, toolOf(tool.Offered()))
	}
	return settings
}

// toolOf returns a tool without a handler, so that a call stays pending. Our own gate is what permits it.
func toolOf(spec config.ToolSpec) sdk.Tool {
	// The SDK wants a map, which sorts the schema's own keywords. What is below them stays raw, and keeps its order.
	var keywords map[string]json.RawMessage
	_ = json.Unmarshal(spec.Parameters, &keywords)
	parameters := map[string]any{}
	for name, value := range keywords {
		parameters[name] = value
	}
	return sdk.Tool{
		Name:                 spec.Name,
		Description:          spec.Description,
		Parameters:           parameters,
		OverridesBuiltInTool: true,
		SkipPermission:       true,
		Defer:                sdk.ToolDeferNever,
	}
}

func builtins(bypass config.Bypass) (filters []string) {
	names := slices.Clone(bypass.BuiltinTools)
	if slices.Contains(names, "bash") {
		names = append(names, "read_bash", "stop_bash", "list_bash")
	}
	if bypass.Subagents {
		names = append(names, "task", "read_agent", "write_agent", "list_agents")
	}
	for _, name := range names {
		filters = append(filters, "builtin:"+name)
	}
	return filters
}

// requestError describes a failed request to the runtime. A refusal is final. A missing answer is retryable.
func (r *run) requestError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*sdk.RPCError](err); ok {
		return provider.Final(r.account().Scrub(r.Scrub("Copilot's runtime refused: " + refusal.Message)))
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.DeadlineExceeded) {
		return provider.Retryable("the worker was told to stop")
	}
	return errRuntimeLost
}

// save stages the session's files, and reports false if they are too large to keep.
func (r *run) save(ctx context.Context) (kept bool, _ error) {
	// Events reach us before the log has them.
	if _, err := r.client.RPC.Sessions.Save(ctx, &rpc.SessionsSaveRequest{SessionID: r.id}); err != nil {
		return false, r.requestError(ctx, err)
	}
	log, err := os.ReadFile(r.logFile(r.id))
	if err == nil {
		err = os.WriteFile(filepath.Join(r.dir.Path, savedLog), log, 0o600)
	}
	if err != nil {
		return false, err
	}
	return provider.SaveDir(r.host, r.dir)
}

// close leaves nothing of the session in the runtime or on disk.
func (r *run) close() {
	close(r.closed)
	if r.session != nil {
		ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
		defer cancel()
		_ = r.session.Abort(ctx)
		go func() {
			defer cancel()
			_ = r.session.Disconnect()
			_ = r.client.DeleteSession(ctx, r.id)
		}()
		<-ctx.Done()
	}
	if r.dir.Remove != nil {
		_ = os.RemoveAll(filepath.Dir(r.logFile(r.id)))
		r.dir.Remove()
	}
}

// prompt builds the message with the turn's input, after the conversation so far if the session is new.
func (r *run) prompt(isNew bool) (message sdk.MessageOptions, err error) {
	var texts []string
	if isNew {
		seed, err := r.host.Seed()
		texts = append(texts, seed)
		if err != nil {
			return message, err
		}
	}
	input, err := r.host.Input()
	for _, part := range input {
		texts = append(texts, part.Text)
		if part.IsAttachment() {
			message.Attachments = append(message.Attachments, &rpc.AttachmentBlob{Data: &part.Data, MIMEType: part.MediaType})
		}
	}
	message.Prompt = strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
	return message, err
}
