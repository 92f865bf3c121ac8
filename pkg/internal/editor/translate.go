package editor

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/client"
)

func inputOf(blocks []sdk.ContentBlock) (input []client.Part, _ error) {
	for _, block := range blocks {
		part := client.Part{Type: "text"}
		encoded := ""
		switch {
		case block.Text != nil:
			part.Text = block.Text.Text
		case block.ResourceLink != nil:
			part.Text = fmt.Sprintf("[%s](%s)", block.ResourceLink.Name, block.ResourceLink.Uri)
		case block.Image != nil:
			part = client.Part{Type: "image", MediaType: block.Image.MimeType}
			encoded = block.Image.Data
		case block.Resource != nil && block.Resource.Resource.TextResourceContents != nil:
			file := block.Resource.Resource.TextResourceContents
			part.Text = fmt.Sprintf("<file uri=%q>\n%s\n</file>", file.Uri, file.Text)
		case block.Resource != nil && block.Resource.Resource.BlobResourceContents != nil:
			file := block.Resource.Resource.BlobResourceContents
			part = client.Part{Type: "document", MediaType: *cmp.Or(file.MimeType, new(""))}
			encoded = file.Blob
			if strings.HasPrefix(part.MediaType, "image/") {
				part.Type = "image"
			}
		default:
			return nil, errors.New("this agent takes text, images and files; leave the rest out")
		}
		var err error
		part.Data, err = base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("an attachment is not base64: %w", err)
		}
		if strings.TrimSpace(part.Text)+encoded != "" {
			input = append(input, part)
		}
	}
	return input, nil
}

func userUpdates(input []client.Part) (updates []sdk.SessionUpdate) {
	for _, part := range input {
		block := sdk.TextBlock(cmp.Or(part.Text, "[a document]"))
		if part.Type == "image" {
			block = sdk.ImageBlock(base64.StdEncoding.EncodeToString(part.Data), part.MediaType)
		}
		updates = append(updates, sdk.UpdateUserMessage(block))
	}
	return updates
}

func updatesFor(update client.Update) []sdk.SessionUpdate {
	one := func(only sdk.SessionUpdate) []sdk.SessionUpdate { return []sdk.SessionUpdate{only} }
	if update.Anew {
		update.Text = "\n\n" + update.Text
	}
	if update.Text != "" {
		return one(sdk.UpdateAgentMessageText(update.Text))
	}
	switch payload := update.Payload().(type) {
	case client.Reasoning:
		return one(sdk.UpdateAgentThoughtText(payload.Text))
	case client.ToolRequested:
		return one(sdk.StartToolCall(sdk.ToolCallId(payload.ID), cmp.Or(payload.Title, payload.Name),
			sdk.WithStartStatus(sdk.ToolCallStatusPending), sdk.WithStartRawInput(payload.Arguments)))
	case client.ToolFinished:
		status := sdk.ToolCallStatusFailed
		if payload.Outcome == "ok" {
			status = sdk.ToolCallStatusCompleted
		}
		return one(progress(payload.CallID, status, payload.Output))
	}
	var call client.Call
	if update.Type == "tool.started" && json.Unmarshal(update.Data, &call) == nil {
		return one(sdk.UpdateToolCall(sdk.ToolCallId(call.ID), sdk.WithUpdateStatus(sdk.ToolCallStatusInProgress)))
	}
	if update.Type == "resolution.requested" && json.Unmarshal(update.Data, &call) == nil {
		const text = "Nobody knows how this call ended. Say so in the console, or with turnbook approvals resolve."
		return one(progress(call.ID, sdk.ToolCallStatusInProgress, text))
	}
	return nil
}

func progress(callID string, status sdk.ToolCallStatus, text string) sdk.SessionUpdate {
	return sdk.UpdateToolCall(
		sdk.ToolCallId(callID),
		sdk.WithUpdateStatus(status),
		sdk.WithUpdateContent([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(text))}),
	)
}
