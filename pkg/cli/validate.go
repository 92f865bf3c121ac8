package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/deploy"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

func validateCommand() *cobra.Command {
	var configFile string
	var forAWS bool
	command := &cobra.Command{
		Use: "validate", Short: "Check a config", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			checked, err := config.Load(configFile)
			if err == nil && forAWS {
				_, err = deploy.Check(configFile)
			}
			if err != nil {
				return err
			}
			// A config may be checked where it will not run, so a variable or a program that is missing here is no error.
			unset := errors.Join(checked.CheckEnv(command.Context(), newResolver()), checked.CheckCommands())
			if warnings := errors.Join(unset, checked.Warnings.OrNil()); warnings != nil {
				fmt.Fprintf(os.Stderr, "Warning:\n%s\n", printable(warnings.Error()))
			}
			fmt.Printf("%s is valid, with agents: %s\n", configFile, strings.Join(checked.AgentNames(), ", "))
			return nil
		},
	}
	command.Flags().StringVar(&configFile, "config", defaultConfig, "the config file")
	command.Flags().BoolVar(&forAWS, "aws", false, "also check that it can be deployed to AWS")
	return command
}
