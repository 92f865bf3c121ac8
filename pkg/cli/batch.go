package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/tool"
)

type batchFlags struct {
	serverFlags
	id, schemaFile, outputFile string
	retry                      bool
}

func batchCommand(extensions []tool.Extension) *cobra.Command {
	flags := batchFlags{serverFlags: serverFlags{extensions: extensions}}
	command := &cobra.Command{
		Use:   "batch AGENT FILE",
		Short: "Run each line of a file as a turn, and write the results",
		Args:  cobra.ExactArgs(2),
		Long: "FILE is JSON Lines, such as " + lineExample + ". An item may also have user and metadata.\n\n" +
			"Results go to standard output as JSON Lines, by key, and progress to standard error. Running it again\n" +
			"resumes, and runs no key twice. The exit code is 0 if every item completed, and 1 if not.",
		RunE: func(command *cobra.Command, args []string) error {
			file, err := readBatchFile(args[1])
			if err != nil {
				return err
			}
			request, err := flags.request(args[0], file)
			if err != nil {
				return err
			}
			return flags.withServer(command, func(server *client.Client) error {
				return flags.run(command.Context(), server, request, file)
			})
		},
	}
	flags.addFlags(command, defaultData, "")
	completeAgent := command.ValidArgsFunction
	command.ValidArgsFunction = func(
		command *cobra.Command, args []string, typed string,
	) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return completeAgent(command, args, typed)
	}
	set := command.Flags()
	set.StringVar(&flags.id, "id", "", "the batch to make or resume (default: one for this agent and the file's path)")
	set.StringVar(&flags.schemaFile, "schema", "", "a file with the JSON Schema that each answer must match")
	set.StringVarP(&flags.outputFile, "output", "o", "", "the file for the results (default: standard output)")
	set.BoolVar(&flags.retry, "retry", false, "try the items that have failed again")
	return command
}

func (f *batchFlags) request(agent string, file *batchFile) (client.BatchRequest, error) {
	request := client.BatchRequest{ID: f.id, Agent: agent, Items: file.items}
	path, err := filepath.Abs(file.path)
	if err != nil {
		return request, err
	}
	if request.ID == "" {
		request.ID = "batch_" + ids.Digest(agent, path)
	}
	if isSameFile(file.path, f.outputFile) {
		return request, usageError("--output would overwrite the items; name another file")
	}
	if f.schemaFile == "" {
		return request, nil
	}
	schema, err := os.Open(f.schemaFile)
	if err != nil {
		return request, usageError("--schema: %w", err)
	}
	defer func() { _ = schema.Close() }()
	if err := json.NewDecoder(withoutBOM(schema)).Decode(&request.OutputSchema); err != nil {
		return request, usageError("--schema: %s is not JSON: %w", f.schemaFile, err)
	}
	return request, nil
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func (f *batchFlags) run(
	ctx context.Context,
	server *client.Client,
	request client.BatchRequest,
	file *batchFile,
) error {
	err := f.send(ctx, server, request, file)
	if err == nil {
		err = showProgress(os.Stderr, f.follow(ctx, server, request.ID))
	}
	results := server.BatchResults(ctx, request.ID, "")
	if err == nil {
		err = f.checkOverwrite(results, file)
	}
	if err == nil {
		err = f.writeResults(results, file)
	}
	switch {
	case ctx.Err() == nil:
		return err
	case f.local:
		return errors.New("interrupted; run this again to resume")
	default:
		const format = "interrupted; run this again to resume, or stop the batch with turnbook batches cancel %s"
		return fmt.Errorf(format, request.ID)
	}
}

// follow gives up on a local batch whose items all wait, since nobody can reach this process to answer them.
func (f *batchFlags) follow(ctx context.Context, server *client.Client, id string) iter.Seq2[client.Batch, error] {
	return func(yield func(client.Batch, error) bool) {
		for batch, err := range server.FollowBatch(ctx, id) {
			if err == nil && f.local && isStill(batch) && batch.Counts.Waiting > 0 {
				const format = "%d items wait for an answer; give it through turnbook serve --data %s, and run this again"
				err = exitError{fmt.Errorf(format, batch.Counts.Waiting, f.dataDir), exitWaiting}
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

// isErased reports whether an item has completed, and its answer has since been deleted with its session.
func isErased(result client.BatchResult) bool {
	return result.Status == client.Completed && result.StopReason == ""
}

// checkOverwrite spares a file that may hold the last copy of an answer.
func (f *batchFlags) checkOverwrite(results iter.Seq2[client.BatchResult, error], file *batchFile) error {
	if _, err := os.Stat(f.outputFile); err != nil {
		return nil
	}
	for result, err := range results {
		if err != nil {
			return err
		}
		if _, isInFile := file.lineOf[result.Key]; isInFile && isErased(result) {
			const format = "the session of %q was deleted, so %s may hold the last copy of its answer; name another --output"
			return fmt.Errorf(format, result.Key, f.outputFile)
		}
	}
	return nil
}

func (f *batchFlags) send(
	ctx context.Context,
	server *client.Client,
	request client.BatchRequest,
	file *batchFile,
) error {
	fmt.Fprintf(os.Stderr, "  %-12s %s\n", "batch", oneLine(request.ID))
	if _, err := server.SendBatch(ctx, request); hasCode(err, "batch_conflict") {
		return fmt.Errorf("%w; --id starts another batch", file.locate(err))
	} else if err != nil {
		return file.locate(err)
	}
	if !f.retry {
		return nil
	}
	_, err := server.RetryBatch(ctx, request.ID)
	return err
}

// writeResults leaves out the keys that an earlier version of the file has had.
func (f *batchFlags) writeResults(results iter.Seq2[client.BatchResult, error], file *batchFile) (err error) {
	out := os.Stdout
	if f.outputFile != "" {
		out, err = os.Create(f.outputFile)
		if err != nil {
			return fmt.Errorf("%w; run this again with another --output, which runs nothing twice", err)
		}
		defer func() { err = errors.Join(err, out.Close()) }()
	}
	counts := map[client.Status]int{}
	erased := 0
	err = printLines(out, results, func(result client.BatchResult) bool {
		_, isInFile := file.lineOf[result.Key]
		if isInFile {
			counts[result.Status]++
		}
		if isInFile && isErased(result) {
			erased++
		}
		return isInFile
	})
	switch {
	case err != nil:
		return err
	case erased > 0:
		return fmt.Errorf("%d of %d items have no output, since their sessions were deleted", erased, len(file.items))
	case counts[client.Completed] == len(file.items):
		return nil
	case counts[client.Failed] > 0:
		return fmt.Errorf("%d of %d items failed; --retry tries them again", counts[client.Failed], len(file.items))
	default:
		return fmt.Errorf(
			"%d of %d items were cancelled; to run those, put their lines in another file",
			counts[client.Cancelled],
			len(file.items),
		)
	}
}

// printLines writes the results that pass a filter as JSON Lines.
func printLines(to io.Writer, results iter.Seq2[client.BatchResult, error], keep func(client.BatchResult) bool) error {
	out := bufio.NewWriter(to)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for result, err := range results {
		if err == nil && keep(result) {
			err = encoder.Encode(result)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
}
