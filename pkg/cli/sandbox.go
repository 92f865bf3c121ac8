package cli

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/tool"
)

// sandboxOptions loads a config for replay or test. It reads no secret, since most of them will not be needed.
func sandboxOptions(configFile string, extensions []tool.Extension) (options sandbox.Options, err error) {
	options = sandbox.Options{
		Tenant:     ids.DefaultTenant,
		Secrets:    newResolver(),
		Network:    worker.Network{Providers: provider.NewTransport(), Tools: outbound.NewTransport(), Account: awsAccount},
		Extensions: extensions,
	}
	log := telemetry.LogOptions{Level: slog.LevelError, Secrets: options.Secrets.Known}
	slog.SetDefault(telemetry.NewLogger(os.Stderr, log))
	options.Config, err = config.Load(configFile)
	if err != nil {
		return options, exitError{err, exitUsage}
	}
	return options, nil
}

// checkProviderKeys checks only the variables that an agent's own provider needs.
func checkProviderKeys(ctx context.Context, options sandbox.Options, agent config.Agent) error {
	needed := *options.Config
	needed.Secrets = slices.DeleteFunc(slices.Clone(needed.Secrets), func(use config.SecretUse) bool {
		return !strings.HasPrefix(use.Path, agent.Provider.Path+".")
	})
	if err := needed.CheckEnv(ctx, options.Secrets); err != nil {
		return exitError{err, exitUsage}
	}
	return nil
}
