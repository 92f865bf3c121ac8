package peers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// StockClients are the SDKs that people already have. Each asks the agent support for a refund of an order with its own
// name, approves that, runs a function of its own, and says goodbye.
var StockClients = []string{"openai-node", "openai-python", "openai-go", "openai-agents", "ai-sdk"}

// StockModel is the model for that conversation. Its first step takes some time.
func StockModel(think time.Duration) agentsim.Model {
	return func(prompt agentsim.Prompt) agentsim.Step {
		verb, order, _ := strings.Cut(prompt.Input, " ")
		switch {
		case prompt.Round > 0:
			return agentsim.Step{Say: []string{"It said: " + prompt.Results[0].Text}}
		case verb == "Refund":
			refund := agentsim.Call{Name: "refund", Arguments: fmt.Sprintf(`{"order_id":%q}`, order)}
			return agentsim.Step{Think: think, Say: []string{"One moment."}, Calls: []agentsim.Call{refund}}
		case verb == "Locate":
			return agentsim.Step{Calls: []agentsim.Call{{Name: "locate", Arguments: "{}"}}}
		}
		isAsked := func(text string) bool { return strings.HasPrefix(text, "Refund ") }
		if i := slices.IndexFunc(prompt.Earlier, isAsked); i >= 0 {
			return agentsim.Step{Say: []string{"You began with: " + prompt.Earlier[i]}}
		}
		return agentsim.Step{Say: []string{"I remember nothing."}}
	}
}

// Python is the interpreter that has the clients' packages.
func Python(t testing.TB) string {
	python := os.Getenv("CLIENT_PYTHON")
	require.NotEmpty(t, python, "run this suite through make")
	return python
}

// Converse has every stock client hold its conversation, all at once. The tool refund must answer "refunded".
func Converse(t testing.TB, url, key string) {
	node := []string{Find(t, "node"), Script(t, "stock.mts")}
	python := []string{Python(t), Script(t, "stock.py")}
	var talking sync.WaitGroup
	for _, name := range StockClients {
		talking.Go(func() {
			var said string
			var err error
			switch name {
			case "openai-go":
				said, err = converseInGo(t.Context(), url, key)
			case "openai-python":
				said, err = runClient(t.Context(), python, url, key, name)
			default:
				said, err = runClient(t.Context(), node, url, key, name)
			}
			want := `refund {"order_id":"NAME"}` + "\nIt said: refunded\nIt said: Oslo\nYou began with: Refund NAME\n"
			assert.NoError(t, err, name)
			assert.Equal(t, strings.ReplaceAll(want, "NAME", name), said)
		})
	}
	talking.Wait()
}

func runClient(ctx context.Context, program []string, url, key, name string) (string, error) {
	command := exec.CommandContext(ctx, program[0], program[1], name)
	command.Env = []string{"OPENAI_BASE_URL=" + url + "/v1", "OPENAI_API_KEY=" + key, "OPENAI_AGENTS_DISABLE_TRACING=1"}
	output, err := command.CombinedOutput()
	return string(output), err
}

func converseInGo(ctx context.Context, url, key string) (said string, _ error) {
	client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(8))
	locate := responses.ToolParamOfFunction("locate", map[string]any{"type": "object"}, false)
	request := responses.ResponseNewParams{Model: "support", Tools: []responses.ToolUnionParam{locate}}
	for _, message := range []string{"Refund openai-go", "Locate me", "Bye"} {
		request.Input = responses.ResponseNewParamsInputUnion{OfString: openai.String(message)}
		for isOver := false; !isOver; {
			response, err := client.Responses.New(ctx, request)
			if err != nil {
				return said, err
			}
			request.PreviousResponseID = openai.String(response.ID)
			var answer responses.ResponseInputItemUnionParam
			switch last := response.Output[len(response.Output)-1].AsAny().(type) {
			case responses.ResponseOutputItemMcpApprovalRequest:
				said += last.Name + " " + last.Arguments + "\n"
				answer = responses.ResponseInputItemParamOfMcpApprovalResponse(last.ID, true)
			case responses.ResponseFunctionToolCall:
				answer.OfFunctionCallOutput = &responses.ResponseInputItemFunctionCallOutputParam{
					CallID: openai.String(last.CallID),
					Output: responses.ResponseInputItemFunctionCallOutputOutputUnionParam{OfString: openai.String("Oslo")},
				}
			default:
				said += response.OutputText() + "\n"
				isOver = true
			}
			request.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{answer}}
		}
	}
	return said, nil
}
