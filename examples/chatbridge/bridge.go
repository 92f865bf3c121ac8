package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/slack-go/slack"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/turnbook/turnbook/pkg/client"
)

// maxTextBytes is within what Slack shows of a section.
const maxTextBytes = 2900

// bridge keeps no state. Turnbook has the calls and counts the votes.
type bridge struct {
	// turnbook has a key with the scopes read, approve and delegate.
	turnbook      *client.Client
	webhook       *standardwebhooks.Webhook
	slack         *slack.Client
	signingSecret string
	channel       string
	// approvers are the ids of the Slack members who may answer.
	approvers []string
}

// question is what a button stands for.
type question struct {
	Session, Turn, Call string
	Revision            int
}

type notification struct {
	Type, Agent, User string
	SessionID         string `json:"session_id"`
	TurnID            string `json:"turn_id"`
	Data              client.Call
	Truncated         bool
}

// takeNotification answers with an error if Slack does, so that Turnbook sends the notification again.
func (b bridge) takeNotification(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || b.webhook.Verify(body, r.Header) != nil {
		http.Error(w, "the signature is wrong", http.StatusUnauthorized)
		return
	}
	var n notification
	if json.Unmarshal(body, &n) != nil || n.Type != "approval.requested" {
		return
	}
	preview := slack.MsgOptionText("A call needs approval", true)
	if _, _, err := b.slack.PostMessageContext(
		r.Context(),
		b.channel,
		preview,
		slack.MsgOptionBlocks(card(n)...),
	); err != nil {
		log.Print("Slack did not take a message: ", err)
		http.Error(w, "Slack did not take it", http.StatusBadGateway)
	}
}

// card has buttons only if it shows all of the arguments, since nobody may approve what they have not seen.
func card(n notification) []slack.Block {
	call := n.Data
	text := fmt.Sprintf(
		"%s wants to call %s for %q, in session %s:\n%s",
		n.Agent,
		call.Name,
		n.User,
		n.SessionID,
		call.Arguments,
	)
	if call.OverLimit != "" {
		text += "\nPast a limit: " + call.OverLimit + "."
	}
	if call.Approvers > 1 {
		text += fmt.Sprintf("\nIt needs %d approvers.", call.Approvers)
	}
	text = visible(text)
	if n.Truncated || len(text) > maxTextBytes {
		return []slack.Block{section("A call in session " + n.SessionID + " is too long to show. Answer it in the console.")}
	}
	asked, _ := json.Marshal(question{n.SessionID, n.TurnID, call.ID, call.Revision})
	allow := slack.NewButtonBlockElement(string(client.Allow), string(asked), plain("Allow")).WithStyle(slack.StylePrimary)
	deny := slack.NewButtonBlockElement(string(client.Deny), string(asked), plain("Deny")).WithStyle(slack.StyleDanger)
	return []slack.Block{section(text), slack.NewActionBlock("", allow, deny)}
}

// plain keeps Slack from reading a model's text as markup, a link or a mention.
func plain(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text, false, false)
}

func section(text string) slack.Block { return slack.NewSectionBlock(plain(text), nil, nil) }

// visible escapes the characters that could hide or reorder text.
func visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return shown.String()
}

func (b bridge) takeClick(w http.ResponseWriter, r *http.Request) {
	click, err := b.readClick(r)
	if err != nil {
		http.Error(w, "this is not a click that Slack has signed", http.StatusUnauthorized)
		return
	}
	// Slack gives up after three seconds, and the answer must go through even then.
	ctx := context.WithoutCancel(r.Context())
	for _, action := range click.ActionCallback.BlockActions {
		report := b.answer(ctx, click.User.ID, action)
		reply := []slack.MsgOption{slack.MsgOptionText(report, true), slack.MsgOptionTS(click.Container.MessageTs)}
		if _, _, err := b.slack.PostMessageContext(ctx, b.channel, reply...); err != nil {
			log.Print("Slack did not take a reply: ", err)
		}
	}
}

func (b bridge) readClick(r *http.Request) (click slack.InteractionCallback, _ error) {
	verifier, err := slack.NewSecretsVerifier(r.Header, b.signingSecret)
	if err != nil {
		return click, err
	}
	body, readErr := io.ReadAll(io.TeeReader(r.Body, &verifier))
	form, formErr := url.ParseQuery(string(body))
	if err := errors.Join(readErr, formErr, verifier.Ensure()); err != nil {
		return click, err
	}
	err = json.Unmarshal([]byte(form.Get("payload")), &click)
	return click, err
}

// answer returns what to tell the channel.
func (b bridge) answer(ctx context.Context, member string, action *slack.BlockAction) string {
	if !slices.Contains(b.approvers, member) {
		return member + " is not an approver."
	}
	var asked question
	if err := json.Unmarshal([]byte(action.Value), &asked); err != nil {
		return "This button is not the bridge's."
	}
	turn, err := b.turnbook.Turn(ctx, asked.Session, asked.Turn)
	if err != nil {
		return "The call could not be read: " + err.Error()
	}
	i := slices.IndexFunc(turn.Pending, func(call client.Call) bool {
		return call.ID == asked.Call && call.Revision == asked.Revision
	})
	if i < 0 {
		return "This call has been answered, or has changed and has a newer message."
	}
	answer := turn.Pending[i].Answer(client.Decision(action.ActionID))
	// With the scope delegate, each actor is a vote. So it must be an id that a member cannot choose.
	answer.Actor = "slack:" + member
	resolved, err := b.turnbook.Answer(ctx, asked.Session, asked.Call, answer)
	switch {
	case err != nil:
		return "The answer was not taken: " + err.Error()
	case resolved.VotesNeeded > 0:
		return fmt.Sprintf("%s allows it. It needs %d more.", member, resolved.VotesNeeded)
	default:
		return fmt.Sprintf("%s has decided: %s.", member, resolved.Decision)
	}
}
