//go:build peers

package main

import (
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
)

// These tests follow a page as its reader would. They act on two kinds of code block:
//
//   - A block whose first line is a comment with a file's name, such as "# turnbook.yaml", is saved as that file.
//   - In a console block, a line that starts with "$ " is a command, and the lines below it are all that it prints.
//     White space is not compared, and "…" stands for any text.

const (
	tutorialPage = "docs/tutorial.md"
	tutorialKey  = "sk-your-key"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	fileComment = regexp.MustCompile(`^(?:#|//) ([\w.]+\.(?:yaml|go))\n`)
	shellPrompt = regexp.MustCompile(`(?m)^\$ `)
	// typedLines goes on past a line that ends with a backslash.
	typedLines = regexp.MustCompile(`^(?:.*\\\n)*.*\n`)
)

func TestPeerShellFollowsTheTutorial(t *testing.T) {
	t.Parallel()
	reader := newReader(t)
	commands := reader.follow(tutorialPage)
	assert.Greater(t, commands, 15)
}

func TestPeerShellGetsTheOutputThatTheDocsShow(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t) {
		if page == tutorialPage || len(codeBlocks(t, page, "console")) == 0 {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			reader := newReader(t)
			reader.startTutorialServers()
			reader.follow(page)
		})
	}
}

// supportModel stands in for the model. If the input has two numbers, it calls the agent's tool with them.
func supportModel(asked agentsim.Prompt) agentsim.Step {
	say := func(text string) agentsim.Step { return agentsim.Step{Say: []string{text}} }
	numbers := regexp.MustCompile(`\d+(?:\.\d+)?`).FindAllString(asked.Input, 2)
	if len(numbers) < 2 || len(asked.Tools) == 0 {
		return say("Hello! How can I help?")
	}
	tool := asked.Tools[0]
	call := func(format string) agentsim.Step {
		arguments := fmt.Sprintf(format, numbers[0], numbers[1])
		return agentsim.Step{Calls: []agentsim.Call{{Name: tool, Arguments: arguments}}}
	}
	switch {
	case tool != "refund" && asked.Round == 0:
		return call(`{"a":%s,"b":%s}`)
	case tool != "refund":
		return say(asked.Results[0].Text)
	case asked.Round == 0:
		return call(`{"order_id":%q,"amount":%s}`)
	case asked.Results[0].Success:
		return say("I have refunded order " + numbers[0] + ".")
	default:
		return say("I could not refund order " + numbers[0] + ".")
	}
}

// reader is one bash, which keeps its folder, its variables and its background jobs from command to command.
type reader struct {
	*testing.T
	keyboard io.Writer
	// screen is the file that gets all output, and seen is how much of it earlier commands wrote.
	screen string
	seen   int
	// localize makes a page's only changes: it moves the fixed ports to free ones, and the provider to the simulator.
	localize *strings.Replacer
}

func newReader(t *testing.T) *reader {
	sim := agentsim.New(tutorialKey, supportModel, agentsim.Quirks{})
	provider := httptest.NewServer(sim)
	t.Cleanup(provider.Close)
	t.Cleanup(sim.Close)
	addresses, err := testproc.FreeAddresses(t.Context(), 2)
	require.NoError(t, err)
	server := addresses[0]
	shop := addresses[1]
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	require.NoError(t, err)

	bash := exec.CommandContext(t.Context(), "bash")
	bash.Dir = t.TempDir()
	bash.Stdout = screen
	bash.Stderr = screen
	bash.Env = append(os.Environ(),
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"),
		"TMPDIR="+t.TempDir(),
		"OPENAI_BASE_URL="+provider.URL+"/v1",
		// A provider that localize has missed gets no further than the simulator.
		"HTTPS_PROXY="+provider.URL,
		"NO_PROXY=127.0.0.1",
		"no_proxy=127.0.0.1",
		"AWS_EC2_METADATA_DISABLED=true",
	)
	// The background jobs share bash's process group, and end with it.
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	bash.Cancel = func() error { return syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) }
	keyboard, err := bash.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, bash.Start())
	t.Cleanup(func() {
		_ = bash.Wait()
		_ = screen.Close()
	})

	const apiKey = `api_key: "env:OPENAI_API_KEY"`
	localize := strings.NewReplacer(
		"127.0.0.1:8787", server,
		"127.0.0.1:9001", shop,
		"turnbook serve", "turnbook serve --listen "+server,
		apiKey, fmt.Sprintf(`%s, base_url: "%s/v1"`, apiKey, provider.URL),
	)
	return &reader{T: t, keyboard: keyboard, screen: screen.Name(), localize: localize}
}

// follow saves a page's files and runs its commands, in order. It returns the number of commands.
func (r *reader) follow(page string) (commands int) {
	for _, block := range fencedBlock.FindAllStringSubmatch(readPage(r.T, page), -1) {
		language := block[1]
		text := block[2]
		if language != "console" {
			r.saveIfNamed(text)
			continue
		}
		for _, exchange := range shellPrompt.Split(text, -1)[1:] {
			command := typedLines.FindString(exchange)
			r.enter(command, strings.TrimPrefix(exchange, command))
			commands++
		}
	}
	return commands
}

// startTutorialServers leaves the reader where the tutorial does, with its shop and its server running.
func (r *reader) startTutorialServers() {
	for _, block := range fencedBlock.FindAllStringSubmatch(readPage(r.T, tutorialPage), -1) {
		r.saveIfNamed(block[2])
	}
	r.enter("export OPENAI_API_KEY="+tutorialKey+" TURNBOOK_API_KEY=key TURNBOOK_URL=http://127.0.0.1:8787", "")
	r.enter("go build -o shop shop.go", "")
	r.enter("./shop &", "The shop is at …")
	r.enter("turnbook serve 2>server.log &", "… Listening on …")
}

func (r *reader) saveIfNamed(text string) {
	if name := fileComment.FindStringSubmatch(text); name != nil {
		r.enter("cat >"+name[1]+" <<'END'\n"+text+"END", "")
	}
}

// enter runs a command, and waits for it to end and to print what is shown. A background job prints after its command.
func (r *reader) enter(command, shown string) {
	const ended = "<ended>"
	// The command gets an input of its own, or it could read the commands that follow it.
	_, err := fmt.Fprintf(r.keyboard, "{ %s\n} </dev/null; echo '%s'\n", r.localize.Replace(command), ended)
	require.NoError(r, err)
	pattern := regexp.QuoteMeta(withoutSpace(r.localize.Replace(shown)))
	wanted := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "…", ".*") + "$")
	require.EventuallyWithT(r, func(c *assert.CollectT) {
		screen, err := os.ReadFile(r.screen)
		require.NoError(c, err)
		before, after, hasEnded := strings.Cut(string(screen[r.seen:]), ended)
		require.True(c, hasEnded, "it has not ended, and has printed:\n%s", before)
		printed := before + after
		require.True(c, wanted.MatchString(withoutSpace(printed)), "it printed:\n%s", printed)
		r.seen = len(screen)
	}, time.Minute, 20*time.Millisecond, "$ %s\nThe page shows:\n%s", command, shown)
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }
