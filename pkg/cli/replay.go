package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/shopspring/decimal"
	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/replay"
	"github.com/turnbook/turnbook/pkg/tool"
)

const maxParallel = 64

type replayFlags struct {
	recordings
	filter              filterFlags
	limit               *uint
	configFile, agent   string
	maxCost             string
	parallel            int
	gateOnly, showsSame bool
	extensions          []tool.Extension
}

func replayCommand(extensions []tool.Extension) *cobra.Command {
	f := &replayFlags{extensions: extensions}
	command := &cobra.Command{
		Use:   "replay [SESSION | EXPORT]...",
		Short: "Run past sessions under another config, and show what changes",
		Long: "Run past sessions under another config, and show what changes.\n\n" +
			"No tool runs, nobody is notified, and nothing is written to the deployment. Name sessions or exported files, " +
			"or choose sessions with the filters.\n" +
			"The exit code is 0 if the calls, their arguments and the gate's verdicts are the same, and 1 if not.",
		RunE: f.run,
	}
	f.addFlags(command)
	f.filter.addFlags(command)
	set := command.Flags()
	f.limit = set.Uint("limit", 50, "how many of the filter's sessions to take; 0 is all")
	set.StringVar(&f.configFile, "config", defaultConfig, "the config to try")
	set.StringVar(&f.agent, "as", "", "an agent to play every session, in place of its own")
	set.StringVar(&f.maxCost, "max-cost", "10", "start no more turns once this many USD are spent")
	set.IntVar(&f.parallel, "parallel", 4, "how many turns to play at once")
	set.BoolVar(&f.gateOnly, "gate-only", false, "call no model; put the past calls through the gate again")
	set.BoolVar(&f.showsSame, "all", false, "also show the turns whose calls are the same")
	return command
}

func (f *replayFlags) run(command *cobra.Command, args []string) error {
	ctx := command.Context()
	options, err := f.options()
	if err != nil {
		return err
	}
	sessions, err := f.sessions(command, args)
	if err == nil {
		options.Tenant, err = f.tenantName(ctx)
	}
	if err == nil && !f.gateOnly {
		err = checkModels(ctx, options, sessions, command.Flags().Changed("max-cost"))
	}
	if err != nil {
		return err
	}
	progress := newProgressBar(os.Stderr)
	options.Progress = func(totals replay.Totals) { progress.draw(replayProgress(totals), totals.Done() == totals.Turns) }
	report, err := replay.Run(ctx, sessions, options)
	progress.end()
	if err != nil {
		return cmp.Or(ctx.Err(), error(exitError{err, exitUsage}))
	}
	if f.json {
		err = printJSON(report)
	} else {
		printReplay(report, f.showsSame || len(args) == 1)
	}
	return errors.Join(err, verdictOn(report.Totals))
}

func (f *replayFlags) options() (options replay.Options, _ error) {
	maxCost, err := decimal.NewFromString(f.maxCost)
	if err != nil || !maxCost.IsPositive() || len(f.maxCost) > 20 || maxCost.Exponent() > 20 || maxCost.Exponent() < -20 {
		return options, usageError("--max-cost: write USD as a plain number above 0, such as 2.50")
	}
	if f.parallel < 1 || f.parallel > maxParallel {
		return options, usageError("--parallel: use 1 to %d", maxParallel)
	}
	options = replay.Options{Agent: f.agent, MaxCost: &maxCost, Parallel: f.parallel}
	// Which call meets a limit depends on their order.
	if f.gateOnly {
		options.Parallel = 1
	}
	options.Options, err = sandboxOptions(f.configFile, f.extensions)
	options.IsScripted = f.gateOnly
	return options, err
}

func (f *replayFlags) sessions(command *cobra.Command, args []string) ([]*recording.Session, error) {
	f.dropsEvents = f.gateOnly
	hasFilter := f.filter.isSet() || command.Flags().Changed("limit")
	if hasFilter == (len(args) > 0) {
		return nil, usageError("either name sessions, or choose them with a filter such as --agent, --from or --limit")
	}
	if !hasFilter {
		return f.read(command.Context(), slices.Compact(slices.Sorted(slices.Values(args))), isExport)
	}
	names, err := f.find(command.Context(), &f.filter, int(*f.limit))
	if err != nil {
		return nil, err
	}
	return f.read(command.Context(), names, func(string) bool { return false })
}

// checkModels makes sure that the models can be asked, and that the cap can be kept.
func checkModels(ctx context.Context, options replay.Options, sessions []*recording.Session, hasOwnCap bool) error {
	agents, err := options.Agents(sessions)
	if err != nil {
		return exitError{err, exitUsage}
	}
	for _, agent := range agents {
		if err := checkProviderKeys(ctx, options.Options, agent); err != nil {
			return err
		}
		for _, on := range agent.OnEachModel() {
			if on.Price != nil || on.Provider.Script != nil {
				continue
			}
			unpriced := fmt.Sprintf("The model %s has no price, so --max-cost cannot count it; add it under prices.", on.Model)
			if hasOwnCap {
				return usageError("%s", unpriced)
			}
			fmt.Fprintln(os.Stderr, printable(unpriced))
		}
	}
	return nil
}

// verdictOn fails unless something was compared, and all of it was the same.
func verdictOn(totals replay.Totals) error {
	switch {
	case totals.OverCap > 0:
		return fmt.Errorf("the cap left %s unplayed; raise --max-cost", counted(totals.OverCap, "turn"))
	case totals.Different > 0:
		return fmt.Errorf("%s of %d would go differently", counted(totals.Different, "turn"), totals.Turns)
	case totals.Same == 0:
		return usageError("there was no completed turn to replay; choose other sessions")
	default:
		return nil
	}
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
