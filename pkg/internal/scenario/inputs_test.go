package scenario

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/tool"
)

func textFile(name, mediaType, content string) []object {
	data := base64.StdEncoding.EncodeToString([]byte(content))
	return []object{
		{"type": "document", "name": name, "media_type": mediaType, "data": data}, {"type": "text", "text": "Read it"},
	}
}

func TestEveryProviderGetsATurnsContextAndItsTextFiles(t *testing.T) {
	var last atomic.Pointer[agentsim.Prompt]
	run(t, remembering(&last), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send(textFile("orders.csv", "text/csv; charset=utf-8", "\uFEFFid,sum\n7,59"), "context", "Page: orders"))
		told := strings.Join(append(last.Load().Earlier, last.Load().Input), "\n")
		assert.Regexp(w, `(?s)Page: orders.*"orders.csv".*>\nid,sum\n7,59.*Read it`, told)

		fork := decode[api.Session](w, http.StatusCreated, w.do("POST", sessionPath(sessionID, "fork"), nil))
		message := get[api.List[event.Entry]](w, sessionPath(fork.ID, "messages")).Data[0]
		assert.Equal(w, "Page: orders", message.Context)
		require.Len(w, message.Content, 2, "the context is not the user's message")
		assert.Equal(w, "orders.csv", message.Content[0].Name)
	})
}

func TestContextInstructionsAndTextFilesAreRedacted(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.compiled = []tool.Extension{
			tool.Redactor(func(_ context.Context, _ tool.Call, in tool.Result) (tool.Result, error) {
				in.Text = strings.ReplaceAll(in.Text, "hush", "x")
				for i, file := range in.Attachments {
					in.Attachments[i].Data = bytes.ReplaceAll(file.Data, []byte("hush"), []byte("x"))
				}
				return in, nil
			}),
		}
		w.deploy(redacting("input", "hook: true")...)
		const private = "hush 4111111111111111"
		w.finish(w.send(textFile("4111111111111111.json", "application/json", private), "context", private))
		w.respond(responseTo("hi", "conversation", sessionID, "instructions", private))
		file := payloads[event.TurnAccepted](w)[0].Input[1]
		assert.Regexp(w, `\.json$`, file.Name)
		assert.NotRegexp(w, "hush|4111111111111111", dataOf(w.ledgerOf(sessionID))+file.Decoded())
	})
}

func TestABadBodyIsRefusedWithItsTrueCause(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, _ = zipper.Write([]byte(`{"agent": "support", "input": "hi"}`))
		require.NoError(w, zipper.Close())
		for _, encoding := range []string{"gzip", ""} {
			problem := w.refused(
				415,
				"unsupported_encoding",
				w.do("POST", turnsPath, zipped.String(), "Content-Encoding", encoding),
			)
			assert.Contains(w, problem.Detail, "compressed with gzip")
		}
		const huge = `"agent": "support", "input": "hi", "metadata": {"a": [-1e400]}}`
		const cause = "the number -1e400 is too large"
		assert.Contains(w, w.refused(400, "invalid_request", w.do("POST", turnsPath, "{"+huge)).Detail, cause)
		assert.Contains(w, w.submit("m", `{"session_id": "s1", `+huge).Detail, cause)
		for _, content := range []string{"caf\xe9", "a\x00,\x00b\x00"} {
			refusal := w.do("POST", turnsPath, object{"agent": "support", "input": textFile("a.csv", "text/csv", content)})
			assert.Contains(w, w.refused(422, "invalid_request", refusal).Detail, "UTF-8, and a.csv is not")
		}
		w.finish(w.send(textFile("a.csv", "text/csv", "\xff\xfe\xe9\x00,\x00")))
		assert.Equal(w, "é,", only(w, payloads[event.TurnAccepted](w)).Input[0].Decoded())
	})
}

func TestAForkTakesAPermissionPolicyFromWhoeverMaySetIt(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.finish(w.send("hi"))
		request := object{"id": "s2", "permission_policy": "allow_all"}
		w.refused(403, "forbidden", w.do("POST", sessionPath(sessionID, "fork"), request, w.keyWith("turns")...))
		decode[api.Session](w, http.StatusCreated, w.do("POST", sessionPath(sessionID, "fork"), request))
		w.finish(w.sendTo("s2", refundLine))
		assert.Len(w, w.shopEffects(), 1)
	})
}
