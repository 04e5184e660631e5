# A recording of responses-relay.
format: 1
turns:

- turn: 1  # recorded
  request: POST http://127.0.0.1:40777/v1/responses
  settings:
    model: stand-in
    stream: true
    include: []
    instructions: Plan by the tides.
    tools:
    - name: tide
      parameters: {properties: {harbour: {title: Harbour, type: string}}, required: [harbour], title: tide_args, type: object, additionalProperties: false}
      strict: true
      type: function
      description: Look up the next high tide.
  input:
  - user: When can we sail from each harbour?
    wire: {content: $user, role: user}
  reply:
  - reasoning: Step 1 is next.
    wire: {type: reasoning, id: rs_1, encrypted_content: sealed1, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Dover"}'
    wire: {type: function_call, id: fc_2, call_id: call_2, name: $call, arguments: $arguments, status: completed}
  wire:
    order: [model, stream, include, input, instructions, tools]
    headers: {Host: "127.0.0.1:40777", Accept-Encoding: "gzip, deflate, br, zstd", Connection: keep-alive, authorization: "Bearer redacted-800e32b94d469b1c", accept: application/json, content-type: application/json, user-agent: "Agents/Python 0.28.0", x-stainless-lang: python, x-stainless-package-version: "3.76.1", x-stainless-os: Linux, x-stainless-arch: x64, x-stainless-runtime: CPython, x-stainless-runtime-version: "3.13.0", x-stainless-async: "async:asyncio", x-stainless-raw-response: stream, x-stainless-retry-count: "0", x-stainless-read-timeout: "30", Content-Length: auto}
    response_headers: {content-type: text/event-stream, Transfer-Encoding: chunked}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_3, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: null, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_3, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: null, store: true, output: {$: reply}, usage: {input_tokens: 10, input_tokens_details: {cached_tokens: 0}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 15}}}
    measured: {at: 1798516294.089, seconds: [0.011, 0.072, 0.112], comment: "relay: whole (first turn), 1 item, 423 B → 423 B, completed; stand-in, 10 in, 5 out [71515503040f119483003e67496b6097]", facts: {truncated: false, added_attempts: [], parent_conversation: null, service_tier: null, served_by: stand-in, model: stand-in, lost_tokens: null, cache_break_item: null, cache_break_reason: null, cache_break: null, turn: 1, remarks: null, dialect: null, error_message: null, error_type: null, error_code: null, why: null, outcome: completed, reason: "first turn", cause: "first turn", parent: null, items_sent: 1, items: 1, conversation_output_tokens: 5, conversation_cached_tokens: 0, conversation_input_tokens: 10, kept: null, non_json_events: 0, non_utf8_events: 0, oversized_events: 0, first_event_seconds: 0.06205558776855469, reasoning_tokens: 0, output_tokens: 5, cache_write_tokens: null, cached_tokens: 0, input_tokens: 10, bytes_sent: 423, bytes_received: 423, resent: false, decision: whole, conversation: "71515503040f119483003e67496b6097", store: client, transport: http, api: responses, format: 1}}
  # end of turn

- turn: 2  # recorded
  after: 1
  input:
  - result: High tide in Dover is at 5:40.
    wire: {call_id: call_2, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 2 is next.
    wire: {type: reasoning, id: rs_4, encrypted_content: sealed4, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Calais"}'
    wire: {type: function_call, id: fc_5, call_id: call_5, name: $call, arguments: $arguments, status: completed}
  wire:
    echo:
    - {id: {$: 1.reply.0.id}, summary: [{text: {$: 1.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 1.reply.0.encrypted_content}}
    - {arguments: {$: 1.reply.1.arguments}, call_id: {$: 1.reply.1.call_id}, name: {$: 1.reply.1.name}, type: function_call, id: {$: 1.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_6, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_3, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_6, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_3, store: true, output: {$: reply}, usage: {input_tokens: 40, input_tokens_details: {cached_tokens: 30}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 45}}}
    measured: {at: 1798516295.008, seconds: [0.012, 0.037, 0.085], comment: "relay: delta, 1 of 4 items, 770 B → 484 B, completed; stand-in, 40 in (30 cached), 5 out [71515503040f119483003e67496b6097]", facts: {turn: 2, reason: null, cause: null, parent: resp_3, items: 4, conversation_output_tokens: 10, conversation_cached_tokens: 30, conversation_input_tokens: 50, first_event_seconds: 0.022390127182006836, cached_tokens: 30, input_tokens: 40, bytes_sent: 484, bytes_received: 770, decision: delta}}
  # end of turn

- turn: 3  # recorded
  after: 2
  input:
  - result: High tide in Calais is at 6:40.
    wire: {call_id: call_5, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 3 is next.
    wire: {type: reasoning, id: rs_7, encrypted_content: sealed7, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Ostend"}'
    wire: {type: function_call, id: fc_8, call_id: call_8, name: $call, arguments: $arguments, status: completed}
  wire:
    echo:
    - {id: {$: 2.reply.0.id}, summary: [{text: {$: 2.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 2.reply.0.encrypted_content}}
    - {arguments: {$: 2.reply.1.arguments}, call_id: {$: 2.reply.1.call_id}, name: {$: 2.reply.1.name}, type: function_call, id: {$: 2.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_9, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_6, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_9, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_6, store: true, output: {$: reply}, usage: {input_tokens: 70, input_tokens_details: {cached_tokens: 60}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 75}}}
    measured: {at: 1798516295.233, seconds: [0.02, 0.067, 0.086], comment: "relay: delta, 1 of 7 items, 1.1 kB → 485 B, completed; stand-in, 70 in (60 cached), 5 out [71515503040f119483003e67496b6097]", facts: {turn: 3, parent: resp_6, items: 7, conversation_output_tokens: 15, conversation_cached_tokens: 90, conversation_input_tokens: 120, first_event_seconds: 0.04839324951171875, cached_tokens: 60, input_tokens: 70, bytes_sent: 485, bytes_received: 1119}}
  # end of turn

- turn: 4  # recorded
  after: 3
  input:
  - result: High tide in Ostend is at 6:40.
    wire: {call_id: call_8, output: $result, type: function_call_output}
  reply:
  - reasoning: That is all of it.
    wire: {type: reasoning, id: rs_10, encrypted_content: sealed10, summary: [{type: summary_text, text: $reasoning}]}
  - assistant: Finished after 3 steps.
    wire: {type: message, id: msg_11, status: completed, role: assistant, content: [{type: output_text, text: $assistant, annotations: []}]}
  wire:
    echo:
    - {id: {$: 3.reply.0.id}, summary: [{text: {$: 3.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 3.reply.0.encrypted_content}}
    - {arguments: {$: 3.reply.1.arguments}, call_id: {$: 3.reply.1.call_id}, name: {$: 3.reply.1.name}, type: function_call, id: {$: 3.reply.1.id}, status: completed}
    outline: xeb7780f9
    events:
    - {type: response.created, response: {id: resp_12, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_9, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_text.delta, output_index: 1, item_id: {$: reply.1.id}, delta: {$pieces: [23], of: reply.1.content.0.text}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_12, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_9, store: true, output: {$: reply}, usage: {input_tokens: 100, input_tokens_details: {cached_tokens: 90}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 105}}}
    measured: {at: 1798516295.45, seconds: [0.013, 0.039, 0.083], comment: "relay: delta, 1 of 10 items, 1.5 kB → 485 B, completed; stand-in, 100 in (90 cached), 5 out [71515503040f119483003e67496b6097]", facts: {turn: 4, parent: resp_9, items: 10, conversation_output_tokens: 20, conversation_cached_tokens: 180, conversation_input_tokens: 220, first_event_seconds: 0.03330683708190918, cached_tokens: 90, input_tokens: 100, bytes_received: 1468}}
  # end of turn
