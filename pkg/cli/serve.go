package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/embedded"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/telemetry/prometheus"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	defaultAddress = "127.0.0.1:8787"
	defaultData    = ".turnbook"
	keyVariable    = "TURNBOOK_API_KEY"
)

func serveCommand(extensions []tool.Extension) *cobra.Command {
	var configFile, dataDir, address, logLevel string
	command := &cobra.Command{
		Use: "serve", Short: "Run the API and the workers in one process, on SQLite", Args: cobra.NoArgs,
		Long: "Run the API and the workers in one process, on SQLite.\n\n" +
			"The operator key is " + keyVariable + ". Without it, one is made and printed on the first start.",
		RunE: func(command *cobra.Command, _ []string) error {
			var level slog.Level
			if level.UnmarshalText([]byte(logLevel)) != nil {
				return usageError("--log-level: use info, warn or error")
			}
			return serve(command.Context(), configFile, dataDir, address, level, extensions)
		},
	}
	command.Flags().StringVar(&configFile, "config", "", configHelp)
	command.Flags().StringVar(&dataDir, "data", defaultData, "the directory that holds the sessions")
	command.Flags().StringVar(&address, "listen", defaultAddress, "the HOST:PORT to listen on")
	command.Flags().StringVar(
		&logLevel,
		"log-level",
		"info",
		"the least that is logged, to standard error: info, warn or error",
	)
	return command
}

func serve(
	ctx context.Context,
	configFile, dataDir, address string,
	level slog.Level,
	extensions []tool.Extension,
) (err error) {
	options, stop, err := loadOptions(ctx, configFile, extensions)
	if err != nil {
		return err
	}
	defer stop()
	metrics := prometheus.New(version())
	options.Metrics = metrics.Write
	flush, err := startTelemetry(ctx, options, telemetry.LogOptions{Level: level, Observe: metrics.Observe})
	if err != nil {
		return err
	}
	defer flush()
	tuneGC(options.Config.Runtime.MemoryMB)
	server, err := embedded.Open(ctx, dataDir, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen HOST:PORT", err)
	}
	key, err := operatorKey(dataDir)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	fmt.Printf("The console is at http://%s/\n", listener.Addr())
	fmt.Printf(
		"Listening on http://%s, with agents: %s\n",
		listener.Addr(),
		strings.Join(options.Config.AgentNames(), ", "),
	)
	return server.Serve(ctx, listener, key)
}

func keyFromEnv() string { return strings.TrimSpace(os.Getenv(keyVariable)) }

func operatorKey(dataDir string) (auth.KeyHash, error) {
	if key := keyFromEnv(); key != "" {
		return auth.HashKey(key), nil
	}
	hash, made, err := embedded.OperatorKey(dataDir)
	switch {
	case err != nil:
	case made != "":
		fmt.Printf("Your operator key is shown only this once:\n\n  export %s=%s\n\n", keyVariable, made)
	default:
		fmt.Printf(
			"The operator key is the one from the first start. Delete %s to get a new one.\n",
			embedded.KeyFile(dataDir),
		)
	}
	return hash, err
}
