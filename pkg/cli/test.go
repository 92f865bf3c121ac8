package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/internal/cases"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/tool"
)

const caseSuffix = ".test.yaml"

type testFlags struct {
	recordings
	configFile, junit, save, only string
	live                          bool
	extensions                    []tool.Extension
}

func testCommand(extensions []tool.Extension) *cobra.Command {
	f := &testFlags{extensions: extensions}
	command := &cobra.Command{
		Use:   "test [FILE | DIR]...",
		Short: "Run your test cases, with no key and no network",
		Long: "Run your test cases, with no key and no network.\n\n" +
			"By default they are the *" + caseSuffix + " files beside the config. No tool runs.",
		RunE: func(command *cobra.Command, args []string) error {
			if f.save != "" {
				return f.saveCase(command.Context(), args)
			}
			return f.run(command.Context(), args)
		},
	}
	set := command.Flags()
	set.StringVar(&f.configFile, "config", defaultConfig, "the config to test")
	set.StringVar(&f.tenant, "tenant", "", "the tenant to act for")
	set.StringVar(&f.junit, "junit", "", "also write the results to this file, as JUnit's XML")
	set.StringVar(&f.only, "run", "", "only the cases whose name has this text")
	set.BoolVar(&f.live, "live", false, "ask each agent's real model, in place of the scripts")
	set.StringVar(&f.save, "save", "", "run nothing, and print this session or exported file as a case")
	return command
}

func (f *testFlags) saveCase(ctx context.Context, args []string) error {
	if len(args) > 0 {
		return usageError("--save prints the case; to keep it, add > NAME%s", caseSuffix)
	}
	sessions, err := f.read(ctx, []string{f.save}, isExport)
	if err != nil {
		return err
	}
	for _, doubt := range cases.Doubts(sessions[0]) {
		fmt.Fprintf(os.Stderr, "The case may need editing: %s.\n", oneLine(doubt))
	}
	return cases.Save(os.Stdout, sessions[0])
}

func (f *testFlags) run(ctx context.Context, paths []string) error {
	options, err := sandboxOptions(f.configFile, f.extensions)
	if err != nil {
		return err
	}
	options.Tenant = cmp.Or(f.tenant, options.Tenant)
	options.IsScripted = !f.live
	files, err := f.load(options.Config, paths)
	if err != nil {
		return exitError{err, exitUsage}
	}
	var results []cases.Result
	for _, file := range files {
		if !f.live {
			options.MCPTools = file.MCPTools
		}
		for _, c := range file.Cases {
			result, err := f.runCase(ctx, c, options)
			if err != nil {
				return err
			}
			results = append(results, result)
		}
	}
	return f.report(results)
}

// load reads every file before any case runs, so that one run shows all of their mistakes.
func (f *testFlags) load(checked *config.Config, paths []string) (files []config.CaseFile, err error) {
	if len(paths) == 0 {
		paths = []string{filepath.Dir(f.configFile)}
	}
	count := 0
	for _, path := range paths {
		for _, name := range caseFilesAt(path) {
			file, loadErr := checked.LoadCases(name)
			file.Cases = slices.DeleteFunc(file.Cases, func(c config.Case) bool { return !strings.Contains(c.Name, f.only) })
			count += len(file.Cases)
			files = append(files, file)
			err = errors.Join(err, loadErr)
		}
	}
	switch {
	case len(files) == 0:
		return nil, fmt.Errorf("there is no *%s file in %s; write one, or name it", caseSuffix, strings.Join(paths, ", "))
	case err == nil && count == 0:
		return nil, fmt.Errorf("no case has %q in its name; change --run", f.only)
	}
	return files, err
}

func caseFilesAt(path string) (names []string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return []string{path}
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), caseSuffix) || strings.HasSuffix(entry.Name(), ".test.yml") {
			names = append(names, filepath.Join(path, entry.Name()))
		}
	}
	return names
}

func (f *testFlags) runCase(ctx context.Context, c config.Case, options sandbox.Options) (cases.Result, error) {
	if f.live {
		if err := checkProviderKeys(ctx, options, options.Config.Agents[c.Agent]); err != nil {
			return cases.Result{}, err
		}
	}
	result := cases.Run(ctx, c, options)
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	if result.Failures == nil {
		fmt.Println("ok    " + oneLine(c.Name))
	} else {
		fmt.Println("FAIL  " + oneLine(c.Name))
	}
	for _, failure := range result.Failures {
		fmt.Println("      " + oneLine(config.Problems{failure}.Error()))
	}
	return result, nil
}

func (f *testFlags) report(results []cases.Result) error {
	if f.junit != "" {
		var report bytes.Buffer
		if err := cmp.Or(cases.WriteJUnit(&report, results), os.MkdirAll(filepath.Dir(f.junit), 0o750)); err != nil {
			return err
		}
		if err := os.WriteFile(f.junit, report.Bytes(), 0o644); err != nil { //nolint:gosec // CI reads it as another user.
			return err
		}
	}
	failed := 0
	for _, result := range results {
		if result.Failures != nil {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s failed", failed, counted(len(results), "case"))
	}
	fmt.Printf("%s passed.\n", counted(len(results), "case"))
	return nil
}
