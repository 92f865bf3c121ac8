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

// open makes a session, from saved files if there are any. Holding its scratch directory keeps other workers from its id.
func (h *hop) open(ctx context.Context, files []byte) (err error) {
	ctx, cancel := context.WithTimeout(ctx, h.Child.StartTimeout)
	defer cancel()
	h.dir, err = provider.TakeSessionDir(ctx, h.runtimes.scratch, h.turn.Session, provider.HomeFolder, provider.WorkFolder)
	if err != nil {
		return err
	}
	if files != nil {
		if err := h.dir.Unpack(files); err != nil {
			return err
		}
	}
	// A log names its session, and the runtime goes on writing it under that name.
	h.id = h.at.Session
	if h.id == "" {
		h.id = strings.ToLower(rand.Text())
	}
	settings := h.settings()
	if h.at.Session == "" {
		h.session, err = h.client.CreateSession(ctx, &sdk.SessionConfig{
			SessionID:             h.id,
			Model:                 settings.Model,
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
		return h.refused(ctx, err)
	}
	log := h.logFile(h.id)
	if err := errors.Join(
		os.MkdirAll(filepath.Dir(log), 0o700),
		os.Rename(filepath.Join(h.dir.Path, savedLog), log),
	); err != nil {
		return err
	}
	h.session, err = h.client.ResumeSession(ctx, h.id, settings)
	if failed, ok := errors.AsType[*provider.Error](h.refused(ctx, err)); ok && !failed.Retryable {
		slog.WarnContext(ctx, "a saved session could not be resumed", telemetry.Content("message", failed.Message))
		return &provider.Lost{Reason: "Copilot's runtime could not resume the saved session", Begun: h.at.Pending != nil}
	} else if ok {
		return failed
	}
	return nil
}

func (h *hop) settings() *sdk.ResumeSessionConfig {
	agent := *h.turn.Agent
	settings := &sdk.ResumeSessionConfig{
		Model:               agent.Model,
		Provider:            h.endpoint(agent),
		Streaming:           new(true),
		ContinuePendingWork: new(true),
		SystemMessage: &sdk.SystemMessageConfig{
			Mode:    "replace",
			Content: cmp.Or(agent.Instructions, "You are a helpful assistant."),
		},
		WorkingDirectory: filepath.Join(
			h.dir.Path,
			provider.WorkFolder,
		),
		AvailableTools:   append([]string{"custom:*"}, builtins(agent.Bypass)...),
		InfiniteSessions: &sdk.InfiniteSessionConfig{Enabled: new(true)},
		// The runtime would put a large result in a file, which a model without built-in tools cannot read.
		LargeOutput: &sdk.LargeToolOutputConfig{Enabled: new(false)},
		OnEvent: func(event sdk.SessionEvent) {
			select {
			case h.events <- event:
			case <-h.closed:
			}
		},
		// The question is also an event, and is answered from there, perhaps by another worker.
		OnPermissionRequest: func(sdk.PermissionRequest, sdk.PermissionInvocation) (rpc.PermissionDecision, error) {
			return &rpc.PermissionDecisionNoResult{}, nil
		},
	}
	if h.token != "" {
		settings.GitHubToken = h.token
		settings.EnableManagedSettings = new(true)
		settings.DisabledMCPServers = []string{"github-mcp-server"}
	} else {
		// The runtime takes a model that it does not know for blind, and would drop the images in results.
		settings.ModelCapabilities = &sdk.ModelCapabilitiesOverride{
			Supports: &sdk.ModelCapabilitiesOverrideSupports{Vision: new(true)},
			Limits: &sdk.ModelCapabilitiesOverrideLimits{
				Vision: &sdk.ModelCapabilitiesOverrideLimitsVision{MaxPromptImages: new(int64(20))},
			},
		}
	}
	for _, tool := range agent.Tools {
		// Without a handler, a call stays pending. Our own gate is what permits it.
		offered := sdk.Tool{
			Name:                 tool.Name,
			Description:          tool.Description,
			OverridesBuiltInTool: true,
			SkipPermission:       true,
			Defer:                sdk.ToolDeferNever,
		}
		_ = json.Unmarshal(tool.Parameters, &offered.Parameters)
		settings.Tools = append(settings.Tools, offered)
	}
	return settings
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

// refused tells the runtime's own refusal of a request from its not answering.
func (h *hop) refused(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*sdk.RPCError](err); ok {
		return provider.Final(h.account().Scrub(h.Scrub("Copilot's runtime refused: " + refusal.Message)))
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.DeadlineExceeded) {
		return provider.Retryable("the worker was told to stop")
	}
	return errRuntimeLost
}

// save stages the session's files, and reports false if they are too large to keep.
func (h *hop) save(ctx context.Context) (kept bool, _ error) {
	// Events reach us before the log has them.
	if _, err := h.client.RPC.Sessions.Save(ctx, &rpc.SessionsSaveRequest{SessionID: h.id}); err != nil {
		return false, h.refused(ctx, err)
	}
	log, err := os.ReadFile(h.logFile(h.id))
	if err == nil {
		err = os.WriteFile(filepath.Join(h.dir.Path, savedLog), log, 0o600)
	}
	if err != nil {
		return false, err
	}
	return provider.SaveDir(h.host, h.dir)
}

// close leaves nothing of the session in the runtime or on disk.
func (h *hop) close() {
	close(h.closed)
	if h.session != nil {
		ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
		defer cancel()
		_ = h.session.Abort(ctx)
		go func() {
			defer cancel()
			_ = h.session.Disconnect()
			_ = h.client.DeleteSession(ctx, h.id)
		}()
		<-ctx.Done()
	}
	if h.dir.Remove != nil {
		_ = os.RemoveAll(filepath.Dir(h.logFile(h.id)))
		h.dir.Remove()
	}
}

// prompt sends the turn's input, after the conversation so far if the session is new.
func (h *hop) prompt(isNew bool) (message sdk.MessageOptions, err error) {
	var texts []string
	if isNew {
		seed, err := h.host.Seed()
		texts = append(texts, seed)
		if err != nil {
			return message, err
		}
	}
	input, err := h.host.Input()
	for _, part := range input {
		texts = append(texts, part.Text)
		if part.IsAttachment() {
			message.Attachments = append(message.Attachments, &rpc.AttachmentBlob{Data: &part.Data, MIMEType: part.MediaType})
		}
	}
	message.Prompt = strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
	return message, err
}
